"""``mmdicattn export``: write a trained model as ONNX or as slim weights."""

from collections.abc import Sequence
from functools import partial
from importlib.util import find_spec
from os.path import expanduser
from pathlib import Path

import torch

from mmdicattn.checkpoint.formats import stamp
from mmdicattn.io.writer import Writer
from mmdicattn.runtime.config import ConfigLike, is_detector, load_config
from mmdicattn.runtime.pipelines import refuse_clouds
from mmdicattn.runtime.predictor import Predictor
from mmdicattn.runtime.scale import set_scale
from mmdicattn.validation import check_counts, require_torch
from mmdicattn.workflows.config_files import config_files, inference_settings

from .graph import dataset_facts

__all__ = ['export']

_ONNX_PACKAGES = ('onnx', 'onnxruntime', 'onnxscript')


def export(
    config: ConfigLike,
    checkpoint: str | Path,
    out: str | Path = 'model.onnx',
    *,
    size: int | Sequence[int] | None = None,
    scale: float | None = None,
    overwrite: bool = False,
) -> Path:
    """Write a trained segmenter or classifier as ONNX, or as slim weights.

    The ONNX graph maps ``rgb``, uint8 images of shape (B, H, W, 3), or for a
    model with its own bands the float32 ``bands``, to ``logits``: (B, classes,
    H, W) from a segmenter and (B, classes) from a classifier. It normalises
    the images itself, and holds the solve of each ``DicAttn`` as constants. It
    makes one pass over its input, so the test pipeline's resizing and sliding
    windows are left to the caller, or to ``predict``. The file's metadata
    describes them, and names the classes.

    The file appears only after onnxruntime has matched PyTorch at several
    sizes, to 1e-4 of the largest logit (or of 1, if that is more). The errors
    are printed.

    Args:
        config: An mmseg or mmpretrain config: a file, the name of a shipped
            one, or a loaded ``Config``.
        checkpoint: The weights. No file that ``init_cfg`` names is read.
        out: The file to write. If it ends in ``.pth`` it gets the model's
            tensors, class names and palette, and nothing else of the
            checkpoint. Defaults to ``'model.onnx'``.
        size: Fix the graph to this size, or (height, width), as a model such
            as Swin needs. The batch stays free if the model allows it, and is
            1 if not. Defaults to None, any size.
        scale: Prepare a segmenter for tiles, as ``predict``'s ``scale`` does.
            Defaults to what the config does.
        overwrite: Whether to replace a file that this call did not write.

    Returns:
        The path of the file.

    Raises:
        FileNotFoundError: The config or the checkpoint is missing.
        ValueError: The output's name is taken, the checkpoint does not match
            the config, a package is missing, or the model cannot be exported
            or fails the check. Nothing is written.

    Example:
        >>> export('segmenter_dicattn_camvid', 'iter_2000.pth')
        PosixPath('model.onnx')
    """
    out, checkpoint = Path(out).expanduser(), expanduser(checkpoint)
    _check_output(out, size or scale)
    fixed = None if size is None else _height_and_width(size)
    cfg = load_config(config)
    if is_detector(cfg):
        raise ValueError('export serves segmenters and classifiers only.')
    set_scale(cfg, scale, None)
    if out.suffix == '.onnx':
        refuse_clouds(cfg, 'Export to ONNX')
    settings, listed = (
        (inference_settings(cfg), fixed),
        partial(config_files, cfg),
    )
    writer = Writer('export', [checkpoint], settings, overwrite, listed=listed)
    writer.claim(out)
    verb = 'Replaced' if out.exists() else 'Wrote'
    predictor = Predictor(cfg, checkpoint, 'cpu')
    _check_finite(predictor, checkpoint)
    if out.suffix == '.pth':
        with writer.file(out) as path:
            _write_slim(predictor, path)
        notes = []
    else:
        from .onnx import write_onnx  # It imports optional packages.

        # A graph of over 2 GB keeps its weights in a file beside it.
        if sum(x.nbytes for x in predictor.model.parameters()) > 2**30:
            writer.claim(f'{out}.data')
        with writer.files(out.parent) as scratch:
            notes = write_onnx(predictor, fixed, scratch / out.name)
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
    if missing := [x for x in _ONNX_PACKAGES if find_spec(x) is None]:
        raise ValueError(
            f'Writing ONNX needs {", ".join(missing)}. Run: pip install '
            + ' '.join(_ONNX_PACKAGES)
        )


def _height_and_width(size: int | Sequence[int]) -> tuple[int, int]:
    sides = size if isinstance(size, Sequence) else [size] * 2
    if len(sides) != 2:
        raise ValueError(f'size must be one or two numbers, got {size!r}.')
    check_counts(height=sides[0], width=sides[1])
    return int(sides[0]), int(sides[1])


def _check_finite(predictor: Predictor, checkpoint: str) -> None:
    for name, weight in predictor.model.named_parameters():
        if not weight.isfinite().all():
            raise ValueError(
                f'{checkpoint} has NaN or infinity in {name}: the training '
                'diverged. Export an earlier checkpoint.'
            )


def _write_slim(predictor: Predictor, path: Path) -> None:
    # The model holds the weights that `test` scores. EMAHook saves the
    # average as `state_dict`; its `ema_state_dict` is only for resuming.
    weights = predictor.model.state_dict()
    meta = dict(stamp(predictor.model), dataset_meta=dataset_facts(predictor))
    with path.open('wb') as file:  # torch would store a path's hidden name.
        torch.save(dict(state_dict=weights, meta=meta), file)
