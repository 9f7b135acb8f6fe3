"""Tracing a model, and writing the graph with its metadata."""

import json
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from onnxscript import ir
from torch.export import Dim

from ...layers._solving import fold
from .._predictor import Predictor
from . import _check
from ._contract import Contract, Size
from ._graph import Graph

_OPSET = 18


def write_onnx(
    predictor: Predictor, contract: Contract, fixed: Size | None, path: Path
) -> None:
    usual = fixed or _check.usual_size(predictor, contract)
    shapes = _check.shapes_around(usual, fixed is not None)
    cure = (
        ''
        if fixed
        else " Some models, such as Swin, are tied to one size by their host's"
        ' code: export those with --size {}x{}.'.format(*usual)
    )
    with _explained(
        'PyTorch cannot run the model at every size checked', cure
    ):
        # Before folding, so that the constants are checked too.
        cases = [
            _check.Case(rgb, _check.host_logits(predictor, rgb))
            for rgb in (_check.pictures(*shape) for shape in shapes)
        ]
    fold(predictor.model)
    print('Tracing the model...', flush=True)
    with _explained('The model cannot be exported', cure), _quiet():
        program = _trace(Graph(predictor), usual, fixed is not None)
    _label(program.model, contract, cases[0].logits.shape[1], fixed)
    program.save(path)
    with _explained('The graph fails its check', cure):
        _check.check(path, cases)


def _trace(graph: Graph, size: Size, fixed: bool) -> Any:
    H, W = size
    if not fixed:
        # Odd and unequal, so that a host's shortcuts are not what is traced.
        H, W = (H + 64) | 1, (W + 98) | 1
    example = (torch.zeros(2, H, W, 3, dtype=torch.uint8),)
    free = dict.fromkeys([0] if fixed else [0, 1, 2], Dim.DYNAMIC)
    with torch.no_grad():
        traced = torch.export.export(
            graph.eval(), example, dynamic_shapes=(free,), strict=False
        )
    return torch.onnx.export(
        traced,
        output_names=['logits'],
        opset_version=_OPSET,
        dynamo=True,
        optimize=True,
        verbose=False,
    )


def _label(
    model: ir.Model, contract: Contract, classes: int, fixed: Size | None
) -> None:
    graph, sides = model.graph, fixed or ('height', 'width')
    graph.inputs[0].shape = ir.Shape(['batch', *sides, 3])
    per_pixel = sides if contract['task'] == 'segmentation' else ()
    graph.outputs[0].shape = ir.Shape(['batch', classes, *per_pixel])
    # The exporter notes each node's source, with the paths of this computer.
    for part in (graph, *graph.all_nodes()):
        part.metadata_props.clear()
    for key, value in contract.items():
        model.metadata_props[key] = json.dumps(value, default=str)


@contextmanager
def _explained(problem: str, cure: str) -> Iterator[None]:
    """Shorten to one line what tracers and runtimes say in hundreds."""
    try:
        yield
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ and not isinstance(cause, _check.Mismatch):
            cause = cause.__cause__
        line = str(cause).strip().partition('\n')[0][:200].rstrip('. ')
        raise ValueError(
            f'{problem}: {line or type(cause).__name__}.{cure}'
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Hide the exporter's remarks, which a user can do nothing about."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')
            yield
    finally:
        logging.disable(before)
