"""The checks of a built dataset that check-data and DataCheckHook share."""

import filecmp
import hashlib
import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from .copies import Fingerprint
from .encoding import stock_labels
from .folders import is_image_file, walk
from .labels import open_encoded
from .masks import MaskFile, MaskValues
from .overlays import BACKGROUNDS
from .problems import BadData, LimitExceeded, abbreviate
from .raster import Bands, Raster, ReadOptions
from .reader import Header, open_image
from .scan import count_labels, scan_image, scan_labels

_KNOWN_PACKAGES = 'mmcv', 'mmdicattn', 'mmpretrain', 'mmseg'
_BACKGROUNDS = *BACKGROUNDS, 'void', 'unlabeled'
_ADVICE = '`mmdicattn new-config` writes a config that reads such files.'
_PROBE_BYTES = 2**16


class Sample(NamedTuple):
    name: str
    preview: np.ndarray | None  # Of the first three bands, as stored.
    fingerprint: Fingerprint | None
    labels: np.ndarray | None  # A preview of the label map, or one label.
    warnings: list[str]  # What OpenMMLab's own loaders may misread.
    has_new_class: bool  # Whether it is the first sample of some class.


class ClassCounts:
    """Counts for each class, and in a last entry for the ignored label."""

    def __init__(self, num_classes: int) -> None:
        self.labels = np.zeros(num_classes + 1, np.int64)  # Pixels, if a map.
        self.samples = np.zeros(num_classes + 1, np.int64)

    def add(self, labels: np.ndarray, pixels: Any) -> bool:
        """Count a sample, and return whether it is the first of some class."""
        found = count_labels(labels, pixels, len(self.labels) - 1)
        is_new = (found > 0) & (self.samples == 0)
        self.labels += found
        self.samples += found > 0
        return bool(is_new[:-1].any())


class DatasetChecker:
    """Scans samples as the dataset's pipeline will read them.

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
        header = fingerprint = preview = None
        if load := self._steps.get('LoadImage') or self._steps.get('LoadCrop'):
            header, fingerprint, preview = self._scan(name, load.options)
        elif self._is_read_by_opencv(name):
            header, fingerprint, preview = self._scan_for_mmcv(name, warnings)
        elif (array := info.get('img', info.get('points'))) is not None:
            stats, preview = scan_image(Bands(open_image(np.asarray(array))))
            fingerprint = stats.fingerprint
            preview = preview if 'img' in info else None
        labels, is_new = self._labels(name, info, header, warnings)
        return Sample(name, preview, fingerprint, labels, warnings, is_new)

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
                f'The dataset skips {abbreviate(skipped)} in '
                f'{dataset.data_prefix["img_path"]}, as it takes only '
                f'*{dataset.img_suffix}. Rename them, or use `mmdicattn '
                'new-config`, whose dataset takes any extension.'
            )

    def _scan(self, source: Any, options: ReadOptions) -> Any:
        raster = Raster(open_image(source), options)
        stats, preview = scan_image(raster, self._max_chunks)
        raster.check_range(stats.low, stats.peak)
        return raster.file.header, stats.fingerprint, preview

    def _scan_for_mmcv(self, name: str, warnings: list[str]) -> Any:
        """A file that we refuse and OpenCV reads gives only a warning."""
        try:
            return self._scan(name, ReadOptions())
        except LimitExceeded:
            raise
        except BadData as error:
            if (image := cv2.imread(name, cv2.IMREAD_COLOR)) is None:
                raise
            warnings.append(str(error))
        header, *rest = self._scan(image[..., ::-1], ReadOptions())
        return header._replace(path=Path(name)), *rest

    def _is_read_by_opencv(self, name: str) -> bool:
        step = self._steps.get('LoadImageFromFile')
        return (
            step is not None
            and (step.color_type, step.imdecode_backend) == ('color', 'cv2')
            and not (step.ignore_empty or '://' in name)
        )

    def _labels(
        self, name: str, info: Any, image: Header | None, warnings: list[str]
    ) -> tuple[np.ndarray | None, bool]:
        """Count the labels. Return their preview, and if a class is new."""
        is_ours = {'LoadMask', 'LoadCrop'} & self._steps.keys()
        is_stock = 'LoadAnnotations' in self._steps and self.classes
        if image and 'seg_map_path' in info and (is_ours or is_stock):
            path, encoding = (
                Path(info['seg_map_path']),
                info.get('mask_encoding'),
            )
            if is_ours and encoding:
                source = open_encoded(path, image, encoding)
            else:
                source = _open_for_mmseg(path, image, warnings)
            stats, indices = scan_labels(source, self._max_chunks)
            if is_ours and encoding:
                labels = encoding.labels(stats.values)
            else:
                labels = self._labels_like_mmseg(info, stats.values)
            return labels[indices], self.counts.add(labels, stats.pixels)
        if not isinstance(label := info.get('gt_label'), int | np.integer):
            return None, False
        if self.classes and not 0 <= label < len(self.classes):
            raise BadData(
                f'{name} has the label {label}, outside 0 to '
                f'{len(self.classes) - 1}. Correct it, or add the class.'
            )
        return np.array(label), self.counts.add(np.array([label]), 1)

    def _labels_like_mmseg(self, info: Any, mask: MaskValues) -> np.ndarray:
        """Return the labels that ``LoadAnnotations`` would give the values."""
        if mask.kind in ('colour', 'grey RGB'):
            raise BadData(
                f'{mask.path} has colour channels, and LoadAnnotations '
                f'needs one. {_ADVICE}'
            )
        table = stock_labels(info)
        is_allowed = (table < len(self.classes)) | (table == self.ignore_index)
        allowed = np.flatnonzero(is_allowed).tolist()
        # Pillow stretches 2 and 4 bits, and a cast makes -1 and 65535 255.
        is_stretched = mask.is_packed and mask.kind != '1-bit'
        numbers = mask.levels if is_stretched else mask.numbers
        values = [255 if x in (-1, 2**16 - 1) else x for x in numbers]
        if wrong := [x for x in values if x not in allowed]:
            raise BadData(
                f'{mask.path} holds {abbreviate(wrong)}, and the allowed '
                f'values are {_ranges(allowed)}. Correct the mask, or add the '
                f'class. {_ADVICE}'
            )
        return table[values]


def copy_problems(train: Sequence[str], val: Sequence[str]) -> list[str]:
    """Name the validation files that training has too."""
    return [
        f'{copy} is a copy of {original}, which would flatter the score. '
        'Remove one, or set default_hooks.data_check.allow_copies=True.'
        for original, copy in _identical_files(train, val)
    ]


def _identical_files(
    first: Sequence[str], second: Sequence[str]
) -> Iterator[tuple[str, str]]:
    """Pair the images of two lists that have the same bytes, unless blank."""
    first, second = ([*filter(os.path.isfile, x)] for x in (first, second))
    sizes = {*map(os.path.getsize, first)} & {*map(os.path.getsize, second)}

    def probe(path: str) -> bytes | None:
        if (size := os.path.getsize(path)) not in sizes:
            return None
        with open(path, 'rb') as file:
            file.seek(max(size - _PROBE_BYTES, 0) // 2)
            return hashlib.sha256(file.read(_PROBE_BYTES)).digest()

    known = defaultdict(list)
    for path in first:
        known[probe(path)].append(path)
    known.pop(None, None)
    for path in second:
        twins = (x for x in known[probe(path)] if filecmp.cmp(x, path, False))
        if twin := next(twins, None):
            bands = Bands(file := open_image(path), range(1, file.count + 1))
            if not scan_image(bands, 8)[0].fingerprint.is_blank:
                yield twin, path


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


def _is_known(step: Any) -> bool:
    return type(step).__module__.partition('.')[0] in _KNOWN_PACKAGES


def _open_for_mmseg(path: Path, image: Header, warnings: list[str]) -> Any:
    mask = MaskFile(path)
    try:
        mask.align(image, None)
    except BadData as error:
        if mask.shape != image.shape:
            raise
        warnings.append(str(error))
    return mask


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
