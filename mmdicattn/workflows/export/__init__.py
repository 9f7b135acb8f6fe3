"""``mmdicattn export``: write a trained model as ONNX or as slim weights."""

from collections.abc import Mapping, Sequence
from functools import partial
from os.path import expanduser
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config

from mmdicattn.checkpoint.formats import load_strictly, stamp
from mmdicattn.compat.config_text import config_text
from mmdicattn.inference.configs import (
    CLASSIFICATION,
    SEGMENTATION,
    require_task,
)
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.inference.torch_backend import TorchBackend
from mmdicattn.io.writer import Writer
from mmdicattn.runtime.config import ConfigLike
from mmdicattn.runtime.trained import read_trained
from mmdicattn.validation import check_counts, require_packages, require_torch
from mmdicattn.workflows.config_files import config_files, inference_settings

from .graph import dataset_facts

__all__ = ['export']


def export(
    config: ConfigLike | None,
    checkpoint: str | Path | None = None,
    out: str | Path = 'model.onnx',
    *,
    size: int | Sequence[int] | None = None,
    scale: float | None = None,
    data_hashes: bool = False,
    overwrite: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> Path:
    """Write a trained segmenter or classifier as ONNX, or as slim weights.

    The ONNX graph maps ``rgb``, uint8 images of shape (B, H, W, 3), or for a
    model with its own bands the float32 ``bands``, to ``logits`` and
    ``labels``. It resizes, normalises and slides windows as ``predict`` does.

    The file appears only after onnxruntime has matched PyTorch at several
    sizes, to 1e-4 of the largest logit (or of 1, if that is more). The errors
    are printed.

    Args:
        config: An mmseg or mmpretrain config: a file, the name of a shipped
            one, or a loaded ``Config``. A checkpoint from training needs none,
            and may stand here alone.
        checkpoint: The weights. No file that ``init_cfg`` names is read.
        out: The file to write. If it ends in ``.pth`` it gets the model,
            and nothing of its training or its data's paths. Defaults to
            ``'model.onnx'``.
        size: Fix the graph to this size, or (height, width), as a model such
            as Swin needs. The batch stays free if the model allows it, and is
            1 if not. Defaults to None, any size.
        scale: Prepare a segmenter for tiles, as ``predict``'s ``scale`` does.
            Defaults to what the config does.
        data_hashes: Let slim weights keep the hashes of their training data,
            by which ``test`` warns of samples that they have seen.
        overwrite: Whether to replace a file that this call did not write.
        cfg_options: Overrides of the config.

    Returns:
        The path of the file.

    Raises:
        FileNotFoundError: The config or the checkpoint is missing.
        ValueError: The output's name is taken, the checkpoint does not match
            the config, a package is missing, or the model cannot be exported
            or fails the check. Nothing is written.

    Example:
        >>> export('best.pth')
        PosixPath('model.onnx')
    """
    if checkpoint is None:
        config, checkpoint = None, str(config)
    out, checkpoint = Path(out).expanduser(), expanduser(checkpoint)
    _check_output(out, size or scale)
    fixed = None if size is None else _height_and_width(size)
    weights, cfg, spec = read_trained(checkpoint, config, cfg_options)
    (spec := spec.at_scale(scale)).apply_tiling(cfg)
    if out.suffix == '.onnx':
        require_task(spec.task, 'ONNX', SEGMENTATION, CLASSIFICATION)
    settings, listed = (
        (inference_settings(cfg), fixed),
        partial(config_files, cfg),
    )
    writer = Writer('export', [checkpoint], settings, overwrite, listed=listed)
    writer.claim(out)
    verb = 'Replaced' if out.exists() else 'Wrote'
    model = TorchBackend(cfg, 'cpu').model
    load_strictly(model, weights, checkpoint)
    _check_finite(model, checkpoint)
    if out.suffix == '.pth':
        with writer.file(out) as path:
            hashes = data_hashes and weights['meta'].get('train_data')
            _write_slim(model, cfg, spec, hashes, path)
        notes = []
    else:
        from .onnx import write_onnx  # It imports optional packages.

        # A graph of over 2 GB keeps its weights in a file beside it.
        if sum(x.nbytes for x in model.parameters()) > 2**30:
            writer.claim(f'{out}.data')
        with writer.files(out.parent) as scratch:
            notes = write_onnx(model, spec, fixed, scratch / out.name)
    megabytes = out.stat().st_size / 1e6
    print(f'{verb} {out} ({megabytes:.1f} MB).', *notes, sep='\n')
    return out


def _check_output(out: Path, size: object) -> None:
    if out.suffix not in ('.onnx', '.pth') or out.is_dir():
        raise ValueError(
            'The output must be a file that ends in .onnx, or in .pth for '
            f'slim weights, got {out}.'
        )
    if out.suffix == '.onnx':
        require_onnx()
    elif size is not None:
        raise ValueError(
            '--size is for ONNX, and so is --scale: weights serve any size.'
        )


def require_onnx() -> None:
    require_torch('2.7', 'Writing ONNX')
    require_packages('Writing ONNX', 'onnx', 'onnxscript', 'onnxruntime')


def _height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    sides = size if isinstance(size, Sequence) else [size] * 2
    if len(sides) != 2:
        raise ValueError(f'size must be one or two numbers, got {size!r}.')
    check_counts(height=sides[0], width=sides[1])
    return int(sides[0]), int(sides[1])


def _check_finite(model: Any, checkpoint: str) -> None:
    for name, weight in model.named_parameters():
        if not weight.isfinite().all():
            raise ValueError(
                f'{checkpoint} has NaN or infinity in {name}: the training '
                'diverged. Export an earlier checkpoint.'
            )


def _write_slim(
    model: Any, cfg: Config, spec: ModelSpec, hashes: Any, path: Path
) -> None:
    # These are the weights that `test` scores, because EMAHook saves the
    # average as `state_dict`; its `ema_state_dict` is only for resuming.
    keys = {'default_scope', 'model', 'data_preprocessor'} & cfg.keys()
    described = _without_paths({key: cfg[key] for key in sorted(keys)})
    meta = dict(stamp(model), dataset_meta=dataset_facts(spec))
    meta.update(cfg=config_text(Config(described)))
    if hashes:
        meta.update(train_data=hashes)
    meta['mmdicattn']['spec'] = spec.to_json()
    with path.open('wb') as file:  # torch would store a path's hidden name.
        torch.save(dict(state_dict=model.state_dict(), meta=meta), file)


def _without_paths(settings: Any) -> Any:
    """Drop the starting weights, which name files on this computer."""
    if isinstance(settings, Mapping):
        keys = (x for x in settings if x not in ('init_cfg', 'pretrained'))
        return {key: _without_paths(settings[key]) for key in keys}
    if isinstance(settings, list):
        return [*map(_without_paths, settings)]
    return settings
