"""The scale at which a segmenter's config sees images, and changing it."""

import math
import re
from collections.abc import Iterable, Mapping
from typing import Any

from mmengine.config import Config

from mmdicattn.io.tiles import GRID, Shape, check_scale

from .config import is_segmenter
from .pipelines import dataset_of, loader_arguments, type_name

_LOOP = 'mmdicattn.TiledTestLoop'
# With these, a pyramid's label depends on the pixel's surroundings alone.
_LOCAL_MIXERS = 'DicAttn', 'ConvMixer'
_LOCAL_HEADS = 'PyramidHead', 'SegformerHead', 'FPNHead', 'FCNHead'


def fixed_scale(cfg: Config) -> float | None:
    """Return the scale of a config that works in tiles."""
    loop = cfg.get('test_cfg') or {}
    return loop.get('scale', 1) if loop.get('type') == _LOOP else None


def set_scale(cfg: Config, scale: float | None, memory: int | None) -> None:
    """Make a config test in tiles, at this scale and within this memory."""
    if scale is not None:
        check_scale(scale)
        if not is_segmenter(cfg):
            raise ValueError('--scale is for segmenters.')
        _use_in_pipeline(dataset_of(cfg, 'test', 'val'), scale)
        cfg.test_cfg = dict(cfg.get('test_cfg') or {}, type=_LOOP, scale=scale)
    if fixed_scale(cfg):
        _choose_context(cfg.model)
    if memory is not None:
        if fixed_scale(cfg) is None:
            raise ValueError('--memory sizes the tiles, and so needs --scale.')
        cfg.test_cfg.memory = memory


def resize_factor(steps: Iterable[Mapping[str, Any]], shape: Shape) -> float:
    """Return the factor by which steps that fit a size would resize."""
    for step in steps:
        if type_name(step) == 'Resize' and (size := step.get('scale')):
            size = (size, size) if isinstance(size, int) else size
            if step.get('keep_ratio'):
                return min(max(size) / max(shape), min(size) / min(shape))
            return math.sqrt(math.prod(size) / math.prod(shape))
    return 1


def _use_in_pipeline(dataset: Any, scale: float) -> None:
    *others, pack = (
        step
        for step in dataset.pipeline
        if not re.search('Load|Resize', type_name(step))
    )
    mask = [x for x in dataset.pipeline if type_name(x) == 'LoadMask']
    dataset.pipeline = [
        dict(type='mmdicattn.LoadImage', **loader_arguments(dataset)),
        dict(type='mmdicattn.Resize', scale_factor=float(scale)),
        *others,
        *mask,
        pack,
    ]


def _choose_context(model: Any) -> None:
    """Give large tiles to a model that can take them, and else windows."""
    settings = model.get('test_cfg') or {}
    preprocessor = model.get('data_preprocessor') or {}
    crop = settings.get('crop_size') or preprocessor.get('size')
    if not (crop := settings.get('box') or crop):
        raise ValueError(
            '--scale needs the size of the training crops, as '
            'model.data_preprocessor.size.'
        )
    takes_box = (
        model.type == 'mmdicattn.EncoderDecoder'
        and is_local(model.backbone)
        and type_name(model.decode_head) in _LOCAL_HEADS
    )
    if settings.get('box', takes_box):
        model.test_cfg = dict(mode='whole', box=crop)
        model.data_preprocessor.test_cfg = dict(size_divisor=GRID)
    elif settings.get('mode') != 'slide':
        stride = [max(side * 3 // 4, 1) for side in crop]
        model.test_cfg = dict(mode='slide', crop_size=crop, stride=stride)
    model.test_cfg.labels_only = True


def is_local(backbone: Mapping[str, Any]) -> bool:
    """Whether, with a box, its features depend on their surroundings alone."""
    mixers = backbone.get('attn_cfg')
    mixers = mixers if isinstance(mixers, list | tuple) else [mixers]
    return (
        type_name(backbone) == 'DicAttnPyramid'
        and all(type_name(x) in _LOCAL_MIXERS for x in mixers if x)
        and 'BN' in backbone.get('norm_cfg', {}).get('type', 'BN')
    )
