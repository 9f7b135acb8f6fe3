"""Opening an image's labels, and reading a sample's as classes."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import cache
from .drawn import DrawnLabels
from .drawn.export import SUFFIXES
from .encoding import Encoding
from .masks import LabelSource, MaskFile
from .reader import Header
from .tiles import Window, whole


def open_labels(
    path: Path,
    image: Header,
    exif: str | None = None,
    soft: bool = False,
    class_property: str | None = None,
) -> LabelSource:
    """Return the source of an image's labels: a mask, or drawn shapes.

    Args:
        path: The file of labels.
        image: The image that they belong to.
        exif: Whether they follow a rotated photo as 'shown' or as 'stored'.
        soft: Whether a threshold will be applied.
        class_property: The one that holds a GeoJSON feature's class.
    """
    if path.suffix.lower() in SUFFIXES:
        return DrawnLabels(path, image, exif, class_property)
    mask = MaskFile(path, soft)
    mask.align(image, exif)
    return mask


def open_encoded(path: Path, image: Header, encoding: Encoding) -> LabelSource:
    is_soft = bool(encoding.threshold)
    return open_labels(
        path, image, encoding.exif, is_soft, encoding.class_property
    )


class Labels:
    """Reads windows of a ``SegFolder``'s labels, on the upright image.

    Args:
        sample: The pipeline's results so far.
        cached: As for ``open_image``.
    """

    def __init__(
        self, sample: Mapping[str, Any], cached: bool = False
    ) -> None:
        if (encoding := sample.get('mask_encoding')) is None:
            raise ValueError(
                'mmdicattn.LoadMask and LoadCrop serve mmdicattn.SegFolder. '
                'For other datasets, use LoadAnnotations.'
            )
        self._encoding: Encoding = encoding
        path = Path(sample['seg_map_path'])
        image = sample.get('image_header') or Header(
            Path(sample['img_path']), tuple(sample['ori_shape'])
        )
        self._source = source = open_encoded(path, image, encoding)
        self._array: np.ndarray | None = None
        is_large = math.prod(image.shape) >= cache.MIN_PIXELS
        is_wanted = cached and is_large and not source.has_windows
        if is_wanted and (own := source.cache_key) is not None:
            key = (
                encoding.settings(),
                encoding.palette,
                encoding.names,
                image.orientation,
                own,
            )
            self._array = cache.mapped(path, key, self._decode)

    def read(self, window: Window | None = None) -> np.ndarray:
        if self._array is not None:
            return np.array(self._array[window or whole(self._source.shape)])
        if window is None:
            return self._decode()
        mask = self._source.read(window)
        return self._encoding.labels(mask.values)[mask.indices]

    def _decode(self) -> np.ndarray:
        dtype = np.min_scalar_type(self._encoding.ignore_index)
        labels = np.empty(self._source.shape, dtype)
        for window in self._source.chunks():
            labels[window] = self.read(window)
        return labels
