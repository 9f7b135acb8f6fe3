"""Cheaper versions of two of mmseg's transforms."""

from typing import Any

import numpy as np
import torch
from mmcv.transforms.utils import cache_randomness
from mmengine.structures import PixelData
from mmseg.datasets import transforms

from mmdicattn.registry import TRANSFORMS

_MAX_TRIES = 10


@TRANSFORMS.register_module()
class RandomCrop(transforms.RandomCrop):
    """mmseg's ``RandomCrop``, which counts labels without sorting them.

    It takes the same arguments, and draws the same crops from a seed.
    """

    @cache_randomness
    def crop_bbox(self, results: dict[str, Any]) -> tuple[int, ...]:
        if self.cat_max_ratio >= 1 or results['gt_seg_map'].dtype != np.uint8:
            return super().crop_bbox(results)
        for _ in range(_MAX_TRIES):
            box = self._random_box(results['img'])
            if self._is_balanced(self.crop(results['gt_seg_map'], box)):
                return box
        return self._random_box(results['img'])

    def _random_box(self, image: np.ndarray) -> tuple[int, ...]:
        box: tuple[int, ...] = ()
        for side, crop in zip(image.shape[:2], self.crop_size, strict=True):
            start = np.random.randint(max(side - crop, 0) + 1)
            box += start, start + crop
        return box

    def _is_balanced(self, labels: np.ndarray) -> bool:
        counts = np.bincount(labels.ravel())
        counts = counts[np.arange(len(counts)) != self.ignore_index]
        return bool(
            np.count_nonzero(counts) > 1
            and counts.max() / counts.sum() < self.cat_max_ratio
        )


@TRANSFORMS.register_module()
class PackSegInputs(transforms.PackSegInputs):
    """For scoring: it keeps labels narrow, where mmseg's makes them int64."""

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        labels = results.pop('gt_seg_map', None)
        packed = super().transform(results)
        if labels is not None:
            dtype = np.uint8 if labels.dtype == np.uint8 else np.int32
            data = torch.from_numpy(np.ascontiguousarray(labels, dtype))
            packed['data_samples'].gt_sem_seg = PixelData(data=data[None])
        return packed
