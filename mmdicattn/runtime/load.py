"""``mmdicattn.load``: from a checkpoint or an ONNX file to a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config
from mmengine.device import get_device

from mmdicattn.checkpoint.config import config_from_checkpoint
from mmdicattn.checkpoint.formats import load_strictly
from mmdicattn.checkpoint.reading import read_checkpoint
from mmdicattn.inference.configs import DETECTION, SEGMENTATION, task_of
from mmdicattn.inference.onnx_backend import OnnxBackend, onnx_device
from mmdicattn.inference.predictor import Backend, Predictor
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.inference.torch_backend import TorchBackend
from mmdicattn.io.raster import check_bits

from .config import ConfigLike, load_config
from .device import check_device


class Trained(NamedTuple):
    """A checkpoint that has been read, with its config and its spec."""

    checkpoint: dict[str, Any]
    cfg: Config
    spec: ModelSpec


def load(
    checkpoint: str | Path,
    config: ConfigLike | None = None,
    *,
    device: str | None = None,
    scale: float | None = None,
    whole: bool = False,
    memory: int | None = None,
    bands: Sequence[int] | None = None,
    image_bits: int | None = None,
    cfg_options: Mapping[str, Any] | None = None,
) -> Predictor:
    """Load a segmenter or a classifier, to be called on images.

    Args:
        checkpoint: The weights, or an ``.onnx`` file from ``export``.
        config: A file, the name of a shipped config, or a ``Config``.
            Defaults to the one that the checkpoint records.
        device: Such as 'cpu' or 'cuda:1'. Defaults to a GPU if there is one.
        scale: Resize images by this factor, and segment them in tiles. 1 is
            their own resolution. Defaults to what training did.
        whole: Resize each image whole, as training did, also if its size is
            unlike that of the training images.
        memory: The MiB that a tile may take. Defaults to 512.
        bands: The bands to read, counted from 1. Defaults to training's.
        image_bits: How many bits of a 16-bit image make white, such as 12.
        cfg_options: Overrides of the config.

    Example:
        >>> model = mmdicattn.load('best.pth')
        >>> labels = model(rgb)
        >>> model.classes[labels[0, 0]]
        'sky'
    """
    check_bits('image_bits', image_bits)
    backend: Backend
    if is_onnx(checkpoint):
        if config is not None or cfg_options:
            raise ValueError(
                f'{checkpoint} needs no config, and takes no options.'
            )
        check_device(device := onnx_device(device) or get_device())
        backend = OnnxBackend(Path(checkpoint).expanduser(), device)
        spec = backend.spec.at_scale(scale)
        # These register the transforms that its steps may name.
        import_module(
            f'mmdicattn.{"seg" if spec.task == SEGMENTATION else "cls"}'
        )
    else:
        check_device(device := device or get_device())
        weights, cfg, spec = read_trained(checkpoint, config, cfg_options)
        (spec := spec.at_scale(scale)).apply_tiling(cfg)
        if spec.scale and memory is None:
            memory = cfg.test_cfg.get('memory')
        backend = TorchBackend(cfg, device)
        load_strictly(backend.model, weights, str(checkpoint))
    given: Any = dict(bits=image_bits, bands=bands)
    given = {key: value for key, value in given.items() if value is not None}
    spec = replace(spec, bands=replace(spec.bands, **given))
    return Predictor(spec, backend, memory, whole)


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix == '.onnx'


def read_trained(
    path: str | Path,
    config: ConfigLike | None = None,
    options: Mapping[str, Any] | None = None,
) -> Trained:
    """Read a checkpoint. A config or overrides decide over its own spec."""
    if is_onnx(path):
        raise ValueError(f'This needs a checkpoint, and {path} is ONNX.')
    cfg = None if config is None else load_config(config, options)
    checkpoint = read_checkpoint(name := str(path))
    meta = checkpoint.get('meta') or {}
    if cfg is None:
        cfg = load_config(config_from_checkpoint(meta, name), options)
    if task_of(cfg) == DETECTION:
        raise ValueError(
            "This serves segmenters and classifiers. Use mmdet's "
            'inference_detector for a detector.'
        )
    spec = stored = ModelSpec.from_checkpoint(meta)
    if options and config is None and not cfg.get('test_dataloader'):
        raise ValueError(
            f'{name} records no data settings, so overrides need its config.'
        )
    if spec is None or config is not None or options:
        spec = ModelSpec.from_config(cfg, meta.get('dataset_meta'))
        spec.check_same_input(stored, name)
    return Trained(checkpoint, cfg, spec)
