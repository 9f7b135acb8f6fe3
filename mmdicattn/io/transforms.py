"""The pipeline steps that load a user's images and masks."""

import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmcv.transforms import BaseTransform

from mmdicattn.registry import TRANSFORMS

from .images import check_bits, load_image
from .masks import align_mask, read_mask


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Read an image of any colour mode or depth, upright, as 8-bit BGR.

    Args:
        bits: How many bits of a 16-bit file make white. Without it, one that
            stays within 12 bits is refused as ambiguous.
        cache: Keep every decoded image in memory, in each data worker.
    """

    _cache: dict[str, Any] | None = None

    def __init__(self, bits: int | None = None, cache: bool = False) -> None:
        check_bits('bits', bits)
        self.bits, self._cache = bits, {} if cache else None

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        path = results['img_path']
        read = partial(load_image, Path(path), self.bits)
        image, orientation = _cached(self._cache, path, read)
        size = image.shape[:2]
        results.update(img=image, img_shape=size, ori_shape=size)
        results.update(exif_orientation=orientation)
        return results


@TRANSFORMS.register_module()
class LoadMask(BaseTransform):
    """Read the labels of a ``SegFolder``'s mask, or name what is wrong.

    Args:
        cache: Keep every label map in memory, in each data worker.
    """

    _cache: dict[str, Any] | None = None

    def __init__(self, cache: bool = False) -> None:
        self._cache = {} if cache else None

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        if 'seg_map_path' not in results:  # mmseg's inference has none.
            return results
        if results.get('mask_encoding') is None:
            raise ValueError(
                'mmdicattn.LoadMask serves mmdicattn.SegFolder. For other '
                'datasets, use LoadAnnotations.'
            )
        path, read = results['seg_map_path'], partial(_read_labels, results)
        results['gt_seg_map'] = _cached(self._cache, path, read)
        results['seg_fields'].append('gt_seg_map')
        return results


def _read_labels(results: dict[str, Any]) -> np.ndarray:
    encoding = results['mask_encoding']
    mask = read_mask(Path(results['seg_map_path']))
    image = results['img_path'], tuple(results['ori_shape'])
    orientation = results.get('exif_orientation', 1)
    index = align_mask(mask, *image, orientation, encoding.exif)
    return encoding.labels(mask.values)[index]


def _cached(
    cache: dict[str, Any] | None, path: str, read: Callable[[], Any]
) -> Any:
    if cache is None:
        return read()
    if path not in cache:
        cache[path] = read()
    return copy.deepcopy(cache[path])  # Later steps may write in place.
