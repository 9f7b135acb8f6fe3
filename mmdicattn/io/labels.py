"""The class labels of a dataset's sample."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from . import cache
from .encoding import Encoding
from .masks import open_labels
from .reader import Header
from .tiles import Window, whole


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
        is_soft = bool(encoding.threshold)
        self._source = open_labels(path, image, encoding.exif, is_soft)
        self._array: np.ndarray | None = None
        is_large = math.prod(image.shape) >= cache.MIN_PIXELS
        # Names come from a second file, whose changes the cache would miss.
        is_alone = not self._source.has_windows and encoding.form != 'names'
        if cached and is_large and is_alone:
            key = encoding.settings(), encoding.palette, image.orientation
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
