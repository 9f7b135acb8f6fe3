"""The checks of a built dataset that check-data and DataCheckHook share."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from .folders import is_image_file, walk
from .images import DecodedImage, load_image
from .labels import Labels
from .masks import MaskFile
from .problems import BadData, LimitExceeded, abbreviate
from .rasters import Raster
from .tiles import Overview, Window
from .transforms import describe

_KNOWN_PACKAGES = 'mmcv', 'mmdicattn', 'mmpretrain', 'mmseg'
_BACKGROUNDS = '_background_', 'background', 'bg', 'void', 'unlabeled'
_MAX_SIDE = 4096  # Of a larger file, every n-th pixel is kept and counted.
_ADVICE = '`mmdicattn new-config` writes a config that reads such files.'


class Sample(NamedTuple):
    name: str
    content: np.ndarray | None  # A BGR image, bands, or an array in memory.
    labels: np.ndarray | None  # A label map, or one label.
    warnings: list[str]  # What OpenMMLab's own loaders may misread.
    has_new_class: bool  # Whether it is the first sample of some class.


class ClassCounts:
    """Counts for each class, and in a last entry for the ignored label."""

    def __init__(self, num_classes: int) -> None:
        self.labels = np.zeros(num_classes + 1, np.int64)  # Pixels, if a map.
        self.samples = np.zeros(num_classes + 1, np.int64)

    def add(self, labels: np.ndarray, weight: int = 1) -> bool:
        """Count a sample, and return whether it is the first of some class."""
        last = len(self.labels) - 1
        found = np.bincount(labels.ravel(), minlength=last + 1)
        found = np.append(found[:last], found[last:].sum())
        is_new = (found > 0) & (self.samples == 0)
        self.labels += weight * found
        self.samples += found > 0
        return bool(is_new[:last].any())


class DatasetChecker:
    """Reads samples as the dataset's pipeline will, and counts their labels.

    Files that a user's own loader would read are not checked. With
    ``max_chunks``, only the start of a large file is.
    """

    def __init__(
        self,
        dataset: Any,
        ignore_index: int = 255,
        max_chunks: int | None = None,
    ) -> None:
        self._max_chunks = max_chunks
        self.dataset, self.ignore_index = dataset, ignore_index
        self.classes = list(dataset.metainfo.get('classes') or [])
        self.counts = ClassCounts(len(self.classes))
        steps = dataset.pipeline.transforms
        self._steps = {
            type(step).__name__: step
            for step in steps
            if _is_known(step) and not getattr(step, 'backend_args', None)
        }
        if not all(map(_is_known, steps)):  # A user's step may remap labels.
            self._steps.pop('LoadAnnotations', None)

    def read(self, index: int) -> Sample:
        """Return a sample, or raise BadData if training would fail on it."""
        info = self.dataset.get_data_info(index)
        name = str(info.get('img_path') or f'Sample {index}')
        warnings: list[str] = []
        if load := self._steps.get('LoadImage') or self._steps.get('LoadCrop'):
            raster = Raster(Path(name), load.reading)
            image = self._scan(
                raster, lambda x: raster.read(x).values[..., :3]
            )
            info.update(describe(raster), img=image.pixels)
            info.update(ori_shape=raster.shape)
        elif self._is_read_by_opencv(name):
            pixels, orientation = _load_like_mmcv(Path(name), warnings)
            shape = pixels.shape[:2]
            info.update(img=pixels, ori_shape=shape, image_shape=shape)
            info.update(exif_orientation=orientation)
        content = info.get('img', info.get('points'))
        labels = self._labels(name, info, warnings)
        is_new = False
        if labels is not None:
            pixels_each = (
                np.prod(info['ori_shape']) / labels.size if labels.ndim else 1
            )
            is_new = self.counts.add(labels, round(pixels_each))
        return Sample(name, content, labels, warnings, is_new)

    def dataset_warnings(self) -> Iterator[str]:
        """Yield the likely mistakes that no single sample shows."""
        dataset, classes = self.dataset, self.classes
        if not (classes and hasattr(dataset, 'reduce_zero_label')):
            return
        *pixels, ignored = self.counts.labels
        folder = dataset.data_prefix.get('seg_map_path')
        if np.count_nonzero(pixels) == 1 and ignored:
            yield (
                f'In {folder} only {classes[np.argmax(pixels)]!r} has pixels, '
                f'and {ignored / self.counts.labels.sum():.0%} are ignored. '
                'If the masks are 0 and 255, then 255 was meant as a class: '
                '`mmdicattn new-config` writes a config that maps it to 1.'
            )
        is_background = str(classes[0]).lower() in _BACKGROUNDS
        if dataset.reduce_zero_label and is_background:
            yield (
                f'reduce_zero_label=True drops the value 0 in {folder}, yet '
                f'{classes[0]!r} is the first class, so every name is one '
                'off. Set it to False, or take that class out of the list.'
            )
        if skipped := _skipped_images(dataset):
            yield (
                f'The dataset passes over {abbreviate(skipped)} in '
                f'{dataset.data_prefix["img_path"]}, as it takes only '
                f'*{dataset.img_suffix}. Rename them, or use `mmdicattn '
                'new-config`, whose dataset takes any extension.'
            )

    def _scan(self, file: Any, read: Callable[[Window], Any]) -> Overview:
        overview = Overview(file.shape, _MAX_SIDE)
        for window in file.chunks()[: self._max_chunks]:
            overview.add(window, read(window))
        return overview

    def _is_read_by_opencv(self, name: str) -> bool:
        step = self._steps.get('LoadImageFromFile')
        return (
            step is not None
            and (step.color_type, step.imdecode_backend) == ('color', 'cv2')
            and not (step.ignore_empty or '://' in name)
        )

    def _labels(
        self, name: str, info: dict[str, Any], warnings: list[str]
    ) -> np.ndarray | None:
        if 'seg_map_path' in info and 'img' in info:
            if {'LoadMask', 'LoadCrop'} & self._steps.keys():
                labels = Labels(info)
                return self._scan(labels, labels.read).pixels
            if 'LoadAnnotations' in self._steps and self.classes:
                return self._labels_like_mmseg(info, warnings)
        if not isinstance(label := info.get('gt_label'), int | np.integer):
            return None
        if self.classes and not 0 <= label < len(self.classes):
            raise BadData(
                f'{name} has the label {label}, outside 0 to '
                f'{len(self.classes) - 1}. Correct it, or add the class.'
            )
        return np.array(label)

    def _labels_like_mmseg(
        self, info: Mapping[str, Any], warnings: list[str]
    ) -> np.ndarray:
        """Return the label map that ``LoadAnnotations`` would give."""
        file = MaskFile(Path(info['seg_map_path']))
        image = info['img_path'], info['ori_shape'], info['exif_orientation']
        try:
            file.rotation(*image, None)
        except BadData as error:
            if file.shape != info['ori_shape']:
                raise
            warnings.append(str(error))
        values, index = file.read()
        if values.kind in ('colour', 'grey RGB'):
            raise BadData(
                f'{values.path} has colour channels, and LoadAnnotations '
                f'needs one. {_ADVICE}'
            )
        mapping, count = info.get('label_map') or {}, len(self.classes)

        def label(value: int) -> int:
            value = 255 if value in (-1, 2**16 - 1) else value
            if info.get('reduce_zero_label'):
                value = 255 if value in (0, 255) else value - 1
            return mapping.get(value, value)

        def is_allowed(value: int) -> bool:
            is_byte = value in range(-1, 256) or value == 2**16 - 1
            known = 0 <= label(value) < count
            return is_byte and (known or label(value) == self.ignore_index)

        if wrong := [x for x in values.numbers if not is_allowed(x)]:
            allowed = _ranges([*filter(is_allowed, range(256))])
            raise BadData(
                f'{values.path} holds {abbreviate(wrong)}, and the allowed '
                f'values are {allowed}. Correct the mask, or add the class. '
                + _ADVICE
            )
        return np.array([label(x) for x in values.numbers], np.uint8)[index]


def _is_known(step: Any) -> bool:
    return type(step).__module__.partition('.')[0] in _KNOWN_PACKAGES


def _load_like_mmcv(path: Path, warnings: list[str]) -> DecodedImage:
    """A file that we refuse and OpenCV reads gives only a warning."""
    try:
        return load_image(path)
    except LimitExceeded:
        raise
    except BadData as error:
        data = np.fromfile(path, np.uint8) if path.is_file() else np.empty(0)
        image = cv2.imdecode(data, cv2.IMREAD_COLOR) if data.size else None
        if image is None:
            raise
        warnings.append(str(error))
        return DecodedImage(image, 1)


def _ranges(values: list[int]) -> str:
    breaks = np.flatnonzero(np.diff(values) > 1) + 1
    spans = np.split(np.array(values), breaks)
    return ', '.join(
        f'{x[0]} to {x[-1]}' if len(x) > 1 else f'{x[0]}' for x in spans
    )


def _skipped_images(dataset: Any) -> list[str]:
    """Return the images that mmseg's listing omits for their suffix."""
    lister = type(dataset).load_data_list.__qualname__
    is_stock = lister.startswith('BaseSegDataset.')
    if not is_stock or Path(dataset.ann_file).is_file():
        return []
    images = Path(dataset.data_prefix.get('img_path') or '')
    masks = Path(dataset.data_prefix.get('seg_map_path') or '')
    kept = dataset.img_suffix
    if images == masks:
        kept = kept, dataset.seg_map_suffix
    names = filter(is_image_file, walk(images, masks))
    return sorted(name for name in names if not name.endswith(kept))


def topk_problems(
    metrics: Iterable[Mapping[str, Any]], num_classes: int
) -> Iterator[str]:
    for metric in metrics:
        topk = np.max(metric.get('topk') or 1)
        if 0 < num_classes < topk:
            yield (
                f'The evaluator asks for top-{topk} accuracy, and there are '
                f'{num_classes} classes. Set topk=1 in val_evaluator and '
                'test_evaluator.'
            )
