"""Tracing a model to ONNX, and checking the file against PyTorch."""

import json
import logging
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from onnxscript import ir
from torch import Tensor, nn
from torch.export import Dim, ExportedProgram

from mmdicattn.inference.configs import SEGMENTATION
from mmdicattn.inference.onnx_backend import OnnxBackend, onnx_session
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.layers.dic_attn import freeze_solves

from .graph import (
    Metadata,
    Network,
    Size,
    check_exportable,
    collect_metadata,
    is_bgr,
    usage_notes,
)
from .wrapper import Wrapper, can_wrap

_OPSET = 18
_SIZE_ADVICE = (
    " Some models, such as Swin, are tied to one size by their library's "
    'code: export those with --size {}x{}.'
)
_TOLERANCE = 1e-4


class _Mismatch(Exception):
    """The graph does not do what the model does."""


def write_onnx(
    model: Any, spec: ModelSpec, fixed: Size | None, path: Path
) -> list[str]:
    """Write and check the file, and describe its input and output."""
    check_exportable(model, spec)
    # The predictor cuts the network out in memory, where ONNX allows 2 GB.
    is_small = sum(x.nbytes for x in model.parameters()) <= 2**30
    is_whole = not fixed and is_small and can_wrap(spec)
    metadata = collect_metadata(model, spec, is_whole)
    size = fixed or _default_size(spec)
    advice = '' if fixed else _SIZE_ADVICE.format(*size)
    with _brief_errors(
        'PyTorch cannot run the model at a size to check', advice
    ):
        # This precedes freeze_solves, so that its constants are checked too.
        shapes = _input_shapes(size, bool(fixed))
        inputs = [_random_images(model, spec, *shape) for shape in shapes]
        cases = [(x, _reference_logits(model, spec, x)) for x in inputs]
    freeze_solves(model)
    print('Tracing the model...', flush=True)
    with _brief_errors('The model cannot be exported', advice), _quiet():
        network = Network(model, spec).eval()
        traced = _trace(network, inputs[0], bool(fixed))
        program = _convert(traced)
    batch = 'batch' if traced.range_constraints else 1
    sides = batch, *(fixed or ('height', 'width'))
    fill = network.padding_pixel() if spec.task == SEGMENTATION else []
    graph = program.model.graph
    graph.outputs[0].name = 'traced_logits'
    _drop_sources(program.model)
    Wrapper(program.model, spec).wrap(
        is_whole, sides, cases[0][1].shape[1], fill
    )
    _set_metadata(program.model, spec, metadata)
    program.save(path)
    with _brief_errors('The graph fails its check', advice):
        _check_graph(path, cases[:1] if batch == 1 else cases)
    ends = [
        f'{x.name}, {x.dtype.numpy()} ({", ".join(map(str, x.shape))})'
        for x in (*graph.inputs, *graph.outputs)
    ]
    return [
        f'Input: {ends[0]}, not normalised.',
        f'Outputs: {"; ".join(ends[1:])}.',
        *usage_notes(metadata),
    ]


def onnx_step(module: nn.Module, x: Tensor) -> Callable[[], object]:
    """Return a call that runs ``module(x)`` in ONNX Runtime, to be timed."""
    freeze_solves(module)
    with _quiet():
        program = _convert(torch.export.export(module, (x,), strict=False))
    session = onnx_session(program.model_proto.SerializeToString())
    feed = {session.get_inputs()[0].name: x.numpy()}
    return partial(session.run, None, feed)


def _convert(traced: ExportedProgram) -> Any:
    return torch.onnx.export(
        traced,
        output_names=['logits'],
        opset_version=_OPSET,
        dynamo=True,
        optimize=True,
        verbose=False,
    )


@torch.no_grad()
def _trace(graph: Network, like: Tensor, fixed: bool) -> ExportedProgram:
    def trace(B: int, H: int, W: int, dims: dict[int, Any]) -> ExportedProgram:
        example = (like.new_zeros(B, H, W, like.shape[3]),)
        return torch.export.export(
            graph, example, dynamic_shapes=(dims,), strict=False
        )

    # A dynamic batch is tried first: with dynamic sides, Swin takes minutes
    # to fail.
    H, W = like.shape[1:3]
    traced = trace(2, H, W, {0: Dim.AUTO})
    if fixed:
        return traced if traced.range_constraints else trace(1, H, W, {})
    if not traced.range_constraints:
        raise ValueError('its code turns sizes into plain numbers')
    # Odd and unequal sides keep a model's special cases out of the trace.
    dims = dict.fromkeys(range(3), Dim.DYNAMIC)
    return trace(2, (H + 64) | 1, (W + 98) | 1, dims)


def _drop_sources(model: ir.Model) -> None:
    """The exporter notes each node's source, with this computer's paths."""
    model.graph.metadata_props.clear()
    for node in model.graph.all_nodes():
        node.metadata_props.clear()


def _set_metadata(
    model: ir.Model, spec: ModelSpec, metadata: Metadata
) -> None:
    # A graph cannot be given a box later.
    spec = replace(spec, takes_box=bool(spec.context.box))
    model.metadata_props['mmdicattn'] = spec.to_json()
    for key, value in metadata.items():
        model.metadata_props[key] = json.dumps(value, default=str)


@contextmanager
def _brief_errors(problem: str, advice: str) -> Iterator[None]:
    """Shorten a tracer's or a runtime's error to one line of its cause."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, _Mismatch):
            cause = cause.__cause__
        line = str(cause).strip().partition('\n')[0][:200].rstrip('. ')
        raise ValueError(
            f'{problem}: {line or type(cause).__name__}.{advice}'
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's warnings, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            yield
    finally:
        logging.disable(before)


def _default_size(spec: ModelSpec) -> Size:
    """Return the input size that the config suggests, or else 224."""
    sizes = [spec.crop]
    for step in reversed(spec.steps):
        sizes += step.get('crop_size'), step.get('size')
        sizes.append(None if step.get('keep_ratio') else step.get('scale'))
    H, W = np.broadcast_to(next(filter(None, sizes), 224), 2).tolist()
    return H, W


def _input_shapes(size: Size, fixed: bool) -> list[tuple[int, int, int]]:
    """Return each check's batch, height and width."""
    H, W = size
    if fixed:
        return [(1, H, W), (3, H, W)]
    # Odd sides are no multiple of a patch, and the small ones have few tokens.
    return [
        (1, H, W),
        (3, 33, 47),
        (2, (H // 2 + 32) | 1, W),
        (1, H * 5 // 4 | 1, W * 9 // 8 | 1),
    ]


def _random_images(
    model: Any, spec: ModelSpec, B: int, H: int, W: int
) -> Tensor:
    """Return smooth blobs with noise. Pure noise makes all tokens alike."""
    generator = torch.Generator().manual_seed(H * W + B)
    C, preprocessor = spec.bands.channels, model.data_preprocessor
    coarse = torch.rand(B, C, 6, 6, generator=generator)
    blobs = F.interpolate(coarse, (H, W), mode='bilinear')
    pixels = 224 * blobs + 32 * torch.rand(B, C, H, W, generator=generator)
    if not spec.bands.dtype:
        pixels = pixels.floor()
    elif hasattr(preprocessor, 'mean'):
        pixels = preprocessor.mean + preprocessor.std * (pixels / 64 - 2)
    return pixels.permute(0, 2, 3, 1).contiguous()


@torch.no_grad()
def _reference_logits(model: Any, spec: ModelSpec, rgb: Tensor) -> Tensor:
    """Run the model's own preprocessor and inference, and not ``Network``."""
    size = tuple(rgb.shape[1:3])
    images = rgb.permute(0, 3, 1, 2)
    inputs = list(images.flip(1) if is_bgr(spec) else images)
    if spec.task != SEGMENTATION:
        batch = model.data_preprocessor(dict(inputs=inputs))
        return model(batch['inputs'], mode='tensor')

    from mmseg.structures import SegDataSample  # It is slow to import.

    meta = dict(img_shape=size, ori_shape=size)
    samples = [SegDataSample(metainfo=meta) for _ in inputs]
    batch = model.data_preprocessor(dict(inputs=inputs, data_samples=samples))
    metas = [sample.metainfo for sample in batch['data_samples']]
    logits = model.whole_inference(batch['inputs'], metas)
    return logits[..., : size[0], : size[1]]


def _check_graph(path: Path, cases: list[tuple[Tensor, Tensor]]) -> None:
    """Print each case's error, and raise at the first that is too large."""
    network = OnnxBackend(path, coarse=False)
    print(f'{"Input":>12}  Largest logit  Largest error  Allowed')
    for rgb, expected in cases:
        name = 'x'.join(map(str, rgb.shape[:3]))
        try:
            logits = network.run(rgb.numpy())
        except Exception as error:  # onnxruntime's have no other base class.
            raise _Mismatch(f'onnxruntime fails on a {name} input') from error
        if logits.shape != expected.shape:
            raise _Mismatch(f'its output has the wrong shape for {name}')
        peak = expected.abs().max().item()
        gap = logits.sub_(expected).abs_().max().item()
        allowed = _TOLERANCE * max(peak, 1)
        print(f'{name:>12}  {peak:13.2f}  {gap:13.1e}  {allowed:7.1e}')
        if not gap <= allowed:  # NaN fails too.
            raise _Mismatch(
                f'it differs from PyTorch by {gap:.1e} on a {name} input, '
                f'where {allowed:.1e} is allowed'
            )
