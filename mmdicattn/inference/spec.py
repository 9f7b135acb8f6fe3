"""The one record of what a trained model expects, and of what it gives.

Training stores it in checkpoints, and ``export`` in ONNX files. For a file of
an earlier release, it is made from the config or the metadata in that file.
"""

import json
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from mmengine.registry import DATASETS

from mmdicattn.checkpoint.config import checked_config
from mmdicattn.compat.plain_config import check_plain
from mmdicattn.io.encoding import Encoding, stock_labels
from mmdicattn.io.overlays import distinct_colours
from mmdicattn.io.problems import BadData
from mmdicattn.io.raster import ReadOptions
from mmdicattn.io.reader import Header
from mmdicattn.io.tiles import GRID, Context, Shape, check_scale

from .configs import (
    SEGMENTATION,
    dataset_of,
    head_of,
    require_task,
    task_of,
    type_name,
)

_TILED_LOOP = 'mmdicattn.TiledTestLoop'
# The steps that read or pack a sample, or mix several.
_NOT_RESHAPING = re.compile('Load|Pack|FileToRGB|Mosaic')
# With these, a pyramid's label depends on the pixel's surroundings alone.
_LOCAL_MIXERS = 'DicAttn', 'ConvMixer'
_LOCAL_HEADS = 'PyramidHead', 'SegformerHead', 'FPNHead', 'FCNHead'
_MAX_ZOOM = 1.5  # Training's own augmentation goes this far.
_MAX_SHRINK = 6  # For a model whose training images are of unknown size.


@dataclass(frozen=True)
class ModelSpec:
    """What a model expects of its input, and what its output means.

    Attributes:
        task: One of the constants of ``inference.configs``.
        classes: The names, in the order of the labels.
        palette: A colour for each class, if the data has them.
        encoding: The settings of an ``Encoding``, for the user's own masks.
        image_sizes: The sorted sides of the data's smallest and largest image.
        bands: How a file is read.
        is_rgb: Whether ``steps`` and the model take RGB, and not BGR.
        normalisation: The model's mean and deviation, and whether it applies
            them to RGB.
        steps: The transforms, such as resizing, from a file to the model.
        scale: The factor of those steps, if the model works in tiles.
        context: How much of an image the model sees at once.
        crop: The size of its training crops.
        takes_box: Whether a box can limit its attention, in one pass.
        padding: The ``size`` or ``size_divisor`` that an image is padded to.
        align_corners: How its logits are resized.
        threshold: For a single output, the probability of the second class.
        stock_encoding: As ``encoding``, for a dataset of mmseg's own.
    """

    task: str
    classes: Sequence[str]
    palette: Any = None
    encoding: Any = None
    image_sizes: Any = None
    bands: ReadOptions = ReadOptions()
    is_rgb: bool = False
    normalisation: Any = None
    steps: Sequence[Mapping[str, Any]] = ()
    scale: float | None = None
    context: Context = Context()
    crop: Any = None
    takes_box: bool = False
    padding: Mapping[str, Any] = field(default_factory=dict)
    align_corners: bool = False
    threshold: float | None = None
    stock_encoding: Any = None

    @classmethod
    def from_config(
        cls,
        cfg: Mapping[str, Any],
        dataset_meta: Mapping[str, Any] | None = None,
        splits: Sequence[str] = ('test', 'val'),
    ) -> 'ModelSpec':
        """Read a config, and the facts that its dataset has recorded."""
        dataset, head = dataset_of(cfg, *splits), head_of(cfg)
        meta = dataset_meta or _declared_meta(cfg, dataset)
        model, steps = cfg['model'], dataset['pipeline']
        by_name = {type_name(step): step for step in steps}
        loader = by_name.get('LoadImage') or by_name.get('LoadCrop') or {}
        # Files are decoded as BGR, but CIFAR is stored as RGB arrays.
        is_rgb = 'FileToRGB' in by_name or 'CIFAR' in type_name(dataset)
        own = model.get('data_preprocessor') or cfg.get('data_preprocessor')
        own = own or {}
        swaps = any(map(own.get, ['bgr_to_rgb', 'rgb_to_bgr', 'to_rgb']))
        names = [*map(str, meta.get('classes') or [])]
        count = head.get('num_classes') or len(names)
        spec = cls(
            task_of(cfg),
            # One output stands for two classes.
            [*names, *map(str, range(len(names), max(count, 2)))],
            _plain(meta.get('palette')),
            _plain(meta.get('mask_encoding')),
            _image_sizes(meta),
            ReadOptions.of(loader),
            is_rgb,
            _plain([own.get('mean'), own.get('std'), swaps != is_rgb]),
            [
                dict(x)
                for x in steps
                if not _NOT_RESHAPING.search(type_name(x))
            ],
        )
        if spec.task != SEGMENTATION:
            return spec
        test_cfg, loop = model.get('test_cfg') or {}, cfg.get('test_cfg') or {}
        context = Context.of(test_cfg)
        is_binary = head.get('out_channels') == 1 or count == 1
        spec = replace(
            spec,
            context=context,
            crop=context.box or context.window or own.get('size'),
            takes_box=bool(test_cfg.get('box', is_local(model))),
            padding=dict(own.get('test_cfg') or {}),
            align_corners=head.get('align_corners', False),
            threshold=(head.get('threshold') or 0.3) if is_binary else None,
            stock_encoding=_stock_encoding(meta, len(spec.classes)),
        )
        if loop.get('type') != _TILED_LOOP:
            return spec
        if context.window:  # Its validation has slid these.
            spec = replace(spec, takes_box=False)
        return spec._in_tiles(loop.get('scale', 1))

    @classmethod
    def from_checkpoint(cls, meta: Mapping[str, Any]) -> 'ModelSpec | None':
        """Return None for bare weights, which say nothing of their input."""
        if text := meta.get('mmdicattn', {}).get('spec'):
            return cls.from_json(text)
        try:
            cfg = checked_config(meta, 'The checkpoint')
            return cls.from_config(cfg, meta.get('dataset_meta'))
        except (KeyError, ValueError):  # It has no config, or no pipeline.
            return None

    @classmethod
    def from_onnx(cls, stored: Mapping[str, str], outputs: int) -> 'ModelSpec':
        if 'mmdicattn' in stored:
            return cls.from_json(stored['mmdicattn'])

        def value(key: str) -> Any:  # Other tools' entries need not be JSON.
            return json.loads(stored.get(key, 'null'))

        check_plain(dict(steps=value('preprocess')), 'The ONNX file')
        context = Context(value('window'), value('stride'), box=value('box'))
        return cls(
            value('task'),
            value('classes') or [*map(str, range(max(outputs, 2)))],
            value('palette'),
            value('mask_encoding'),
            _image_sizes(dict(image_size=value('image_size'))),
            ReadOptions.of(value('reading') or {}),
            steps=[*map(_with_tuples, value('preprocess'))],
            scale=value('scale'),
            context=context,
            crop=context.box or context.window,
            takes_box=bool(context.box),
            padding=dict(size_divisor=value('size_divisor')),
            align_corners=bool(value('align_corners')),
            threshold=value('threshold'),
        )

    @classmethod
    def from_json(cls, text: str) -> 'ModelSpec':
        stored = json.loads(text)
        check_plain(dict(steps=stored['steps']), 'The model')
        stored.update(
            bands=ReadOptions.of(stored['bands']),
            steps=[*map(_with_tuples, stored['steps'])],
            context=Context(*stored['context']),
        )
        return cls(**stored)

    def to_json(self) -> str:
        return json.dumps(asdict(self), default=_as_json)

    @property
    def colours(self) -> list[Any]:
        return self.palette or distinct_colours(len(self.classes))

    def mask_encoding(self) -> Encoding | None:
        if self.encoding is None:
            return None
        return Encoding(self.colours, names=self.classes, **self.encoding)

    def padded(self, shape: Shape) -> Shape:
        H, W = self.padding.get('size') or (0, 0)
        step = self.padding.get('size_divisor') or 1
        H, W = max(H, shape[0]), max(W, shape[1])
        return math.ceil(H / step) * step, math.ceil(W / step) * step

    def at_scale(self, scale: float | None) -> 'ModelSpec':
        """Resize every image by this factor, and work in tiles."""
        if scale is None:
            return self
        require_task(self.task, '--scale', SEGMENTATION)
        check_scale(scale)
        resize = dict(type='mmdicattn.Resize', scale_factor=float(scale))
        others = (x for x in self.steps if 'Resize' not in type_name(x))
        return replace(self, steps=[resize, *others])._in_tiles(scale)

    def check_size(self, image: Header) -> None:
        """Ask, if resizing it whole might show objects at a new size."""
        steps = [x for x in self.steps if type_name(x) == 'Resize']
        fits = [x for x in steps if x.get('scale')]
        if self.task != SEGMENTATION or self.scale or not fits:
            return
        (H, W), usual = image.shape, 1.0
        if self.image_sizes:
            small, large = self.image_sizes
            is_large = _MAX_ZOOM**2 * math.prod(large) < H * W
            is_odd = is_large or _MAX_ZOOM * max(H, W) < max(small)
            factors = (_fitting_factor(fits[0], x) for x in (small, large))
            usual = math.sqrt(math.prod(factors))
        else:
            is_odd = _fitting_factor(fits[0], image.shape) * _MAX_SHRINK < 1
        if is_odd:
            raise BadData(
                f'{image.path} is {W}x{H}, unlike the training images. If its '
                'objects span as many pixels as in those, as in a mosaic or a '
                f'crop, pass --scale {usual:.3g}. If it shows a whole scene '
                'at another resolution, pass --whole.'
            )

    def check_same_input(self, trained: 'ModelSpec | None', name: str) -> None:
        """Refuse a config that would feed the weights other numbers."""
        if trained is None:
            return
        old, new = trained.bands.numbers, self.bands.numbers
        if old != new and sorted(old) == sorted(new):
            raise ValueError(
                f'{name} was trained on the bands {old}, and the config reads '
                f'{new}. Use the config that training wrote, or none.'
            )
        if self.normalisation != trained.normalisation:
            there, here = (
                f'mean {mean} and std {std} in {"RGB" if is_rgb else "BGR"}'
                for mean, std, is_rgb in (
                    trained.normalisation,
                    self.normalisation,
                )
            )
            raise ValueError(
                f'{name} was trained with {there}, and the config has {here}. '
                'Use the config that training wrote, or leave the config out.'
            )

    def pipeline(self) -> list[dict[str, Any]]:
        """Return the test pipeline of a folder of images, and of its masks."""
        steps = [dict(type='mmdicattn.LoadImage', **self.bands.settings())]
        steps += [dict(type='mmdicattn.FileToRGB')] * self.is_rgb
        steps += map(dict, self.steps)
        if self.task != SEGMENTATION:
            return [*steps, dict(type='PackInputs')]
        last = 'mmdicattn.LoadMask', 'mmdicattn.PackSegInputs'
        return [*steps, *(dict(type=name) for name in last)]

    def apply_tiling(self, cfg: Any) -> None:
        """Make the config's model and test loop work at this scale."""
        if self.scale is None:
            return
        cfg.model.test_cfg = dict(self.context.test_cfg(), labels_only=True)
        if self.context.box:
            cfg.model.data_preprocessor.test_cfg = dict(self.padding)
        loop = cfg.get('test_cfg') or {}
        cfg.test_cfg = dict(loop, type=_TILED_LOOP, scale=self.scale)

    def _in_tiles(self, scale: float) -> 'ModelSpec':
        """Give large tiles to a model that can take them, and else windows."""
        if not self.crop:
            raise ValueError(
                '--scale needs the size of the training crops, as '
                'model.data_preprocessor.size. For an ONNX file, export it '
                'again with --scale.'
            )
        context, padding = self.context, self.padding
        if self.takes_box:
            context, padding = Context(box=self.crop), dict(size_divisor=GRID)
        elif not context.window:
            stride = [max(side * 3 // 4, 1) for side in self.crop]
            context = Context(self.crop, stride, blend=True)
        return replace(self, scale=scale, context=context, padding=padding)


def is_local(model: Mapping[str, Any]) -> bool:
    """Whether, with a box, a segmenter's labels depend on what is near."""
    if model['type'] != 'mmdicattn.EncoderDecoder':
        return False
    backbone = model['backbone']
    mixers = backbone.get('attn_cfg')
    mixers = mixers if isinstance(mixers, list | tuple) else [mixers]
    return (
        type_name(backbone) == 'DicAttnPyramid'
        and type_name(model['decode_head']) in _LOCAL_HEADS
        and all(type_name(x) in _LOCAL_MIXERS for x in mixers if x)
        and 'BN' in backbone.get('norm_cfg', {}).get('type', 'BN')
    )


def _declared_meta(cfg: Mapping[str, Any], dataset: Any) -> dict[str, Any]:
    """Bare weights hold no class names, but the dataset's config does."""
    with DATASETS.switch_scope_and_registry(cfg.get('default_scope')) as known:
        kind = dataset['type']
        kind = known.get(kind) if isinstance(kind, str) else kind
    meta = {**getattr(kind, 'METAINFO', {}), **dataset.get('metainfo', {})}
    if isinstance(dataset.get('classes'), list | tuple):
        meta.update(classes=dataset['classes'])
    return dict(meta, mask_encoding=dataset.get('encoding'))


def _stock_encoding(meta: Mapping[str, Any], count: int) -> Any:
    if 'reduce_zero_label' not in meta or meta.get('mask_encoding'):
        return None
    labels = stock_labels(meta).tolist()
    if {*range(count)} - {*labels}:
        return None
    ignore = [value for value, label in enumerate(labels) if label == 255]
    return dict(values=[*map(labels.index, range(count))], ignore=ignore)


def _image_sizes(meta: Mapping[str, Any]) -> Any:
    """Release 5faef46 recorded the median size alone."""
    median = meta.get('image_size')
    return _plain(meta.get('image_sizes') or (median and [median, median]))


def _fitting_factor(resize: Mapping[str, Any], shape: Shape) -> float:
    size = np.broadcast_to(resize['scale'], 2)
    if resize.get('keep_ratio'):
        return min(max(size) / max(shape), min(size) / min(shape))
    return math.sqrt(math.prod(size) / math.prod(shape))


def _as_json(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return getattr(value, '__name__', None) or str(value)


def _plain(value: Any) -> Any:
    """Return it as it will come back from a file, so that the two compare."""
    return json.loads(json.dumps(value, default=_as_json))


def _with_tuples(step: Mapping[str, Any]) -> dict[str, Any]:
    """JSON has only lists, and mmcv wants its sizes as tuples."""
    return {k: tuple(v) if isinstance(v, list) else v for k, v in step.items()}
