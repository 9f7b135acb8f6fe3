"""``mmdicattn.load``: from a checkpoint or an ONNX file to a predictor."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmengine.device import get_device

from mmdicattn.checkpoint.formats import load_strictly
from mmdicattn.inference.onnx_backend import OnnxBackend, is_onnx, onnx_device
from mmdicattn.inference.precision import BFLOAT16, FLOAT32, choose_precision
from mmdicattn.inference.predictor import Backend, Predictor
from mmdicattn.io.raster import check_bits

from .config import ConfigLike
from .device import check_device
from .host_imports import import_optimisers


def load(
    checkpoint: str | Path,
    config: ConfigLike | None = None,
    *,
    device: str | None = None,
    precision: str = FLOAT32,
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
        precision: 'float32', the default, or 'bfloat16'. 'auto' takes the
            latter for a pyramid or a pretrained encoder of 8-bit pictures,
            if the device is faster in it.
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
        choose_precision(precision, spec, None, device)
    else:
        import_optimisers()
        # mmengine's models and Runner take a second to import.
        from mmdicattn.inference.torch_backend import TorchBackend

        from .trained import read_trained

        check_device(device := device or get_device())
        weights, cfg, spec = read_trained(checkpoint, config, cfg_options)
        (spec := spec.at_scale(scale)).apply_tiling(cfg)
        if spec.scale and memory is None:
            memory = cfg.test_cfg.get('memory')
        backend = TorchBackend(cfg, device)
        load_strictly(backend.model, weights, str(checkpoint))
        if choose_precision(precision, spec, cfg.model, device) == BFLOAT16:
            backend.use_bfloat16()
    given: Any = dict(bits=image_bits, bands=bands)
    given = {key: value for key, value in given.items() if value is not None}
    spec = replace(spec, bands=replace(spec.bands, **given))
    return Predictor(spec, backend, memory, whole)
