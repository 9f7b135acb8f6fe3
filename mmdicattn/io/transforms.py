"""The pipeline steps that load a user's images and masks."""

import copy
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmcv import transforms
from mmcv.transforms import BaseTransform

from mmdicattn.registry import TRANSFORMS
from mmdicattn.validation import check_counts, is_finite

from .labels import Labels
from .rasters import Pixels, Raster, Reading
from .tiles import Shape, Window, check_scale, shape_of

Results = dict[str, Any]
OPENCV_BANDS = 128  # The most that it resizes at once.
_MAX_TRIES = 10


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Read an image upright: as 8-bit BGR, or with ``dtype`` as its bands.

    Args:
        bits: How many bits of a 16-bit picture make white. Without it, one
            that stays within 12 bits is refused as ambiguous.
        cache: Keep every decoded image in memory, in each data worker.
        bands: Those to read, counted from 1. Defaults to all but alpha.
        dtype: The files' type, such as 'uint16'. With it the bands keep their
            order and values, as float32.
        fill: With ``dtype``, each band's value for pixels without data.
    """

    _cache: dict[str, Any] | None = None

    def __init__(
        self,
        bits: int | None = None,
        cache: bool = False,
        bands: Any = None,
        dtype: Any = None,
        fill: Any = None,
    ) -> None:
        Reading(bits, bands, dtype, fill)  # It checks them.
        self.bits, self.bands, self.dtype, self.fill = bits, bands, dtype, fill
        self._cache = {} if cache else None

    @property
    def reading(self) -> Reading:
        return Reading.of(vars(self))

    def transform(self, results: Results) -> Results:
        if 'img_path' not in results:  # An inferencer has read the image.
            return results | _image_fields(Pixels(results['img'], None))
        path, tile = results['img_path'], results.get('tile')

        def read() -> Results:
            raster = Raster(Path(path), self.reading, mapped=bool(tile))
            pixels = raster.read(tile and tile.window)
            return describe(raster) | _image_fields(pixels)

        results.update(read() if tile else _cached(self._cache, path, read))
        return results


@TRANSFORMS.register_module()
class LoadMask(BaseTransform):
    """Read the labels of a ``SegFolder``'s mask, or name what is wrong.

    Pixels that the image lacks are ignored, as is a tile's overlap.

    Args:
        cache: Keep every label map in memory, in each data worker.
    """

    _cache: dict[str, Any] | None = None

    def __init__(self, cache: bool = False) -> None:
        self._cache = {} if cache else None

    def transform(self, results: Results) -> Results:
        if 'seg_map_path' not in results:  # mmseg's inference has none.
            return results
        results.setdefault('image_shape', results['ori_shape'])
        if tile := results.get('tile'):
            core = Labels(results, mapped=True).read(tile.core)
            ignored = results['mask_encoding'].ignore_index
            labels = np.full(shape_of(tile.window), ignored, core.dtype)
            labels[tile.inner] = core
        else:
            path = results['seg_map_path']
            labels = _cached(self._cache, path, lambda: Labels(results).read())
        return _with_labels(results, labels)


@TRANSFORMS.register_module()
class LoadCrop(BaseTransform):
    """Read one random crop of an image and its mask, and nothing around it.

    It stands for ``LoadImage``, ``LoadMask``, ``RandomResize`` and
    ``RandomCrop``.

    Args:
        crop_size: Its height and width, after scaling.
        scale: The factor by which the image is resized. Defaults to 1.
        ratio_range: The bounds of a further random factor. Defaults to none.
        cat_max_ratio: Draw again, up to ten times, while one class has this
            share of the labelled pixels. Defaults to 1, which never does.
        **reading: ``bits``, ``bands``, ``dtype`` and ``fill``, as for
            ``LoadImage``.
    """

    def __init__(
        self,
        crop_size: Sequence[int],
        scale: float = 1,
        ratio_range: Sequence[float] = (1, 1),
        cat_max_ratio: float = 1,
        **reading: Any,
    ) -> None:
        H, W = crop_size
        check_counts(crop_height=H, crop_width=W)
        check_scale(scale)
        low, high = ratio_range
        if not (is_finite(low) and is_finite(high) and 0 < low <= high):
            raise ValueError(
                f'ratio_range must rise from above 0, got {ratio_range!r}.'
            )
        self.crop_size, self.scale = (H, W), scale
        self.ratio_range, self.cat_max_ratio = (low, high), cat_max_ratio
        self.reading = Reading(**reading)

    def transform(self, results: Results) -> Results:
        raster = Raster(Path(results['img_path']), self.reading, mapped=True)
        results.update(describe(raster))
        mask = Labels(results, mapped=True)
        factor = self.scale * np.random.uniform(*self.ratio_range)
        for _ in range(_MAX_TRIES):
            window = self._random_window(raster.shape, factor)
            labels = mask.read(window)
            if self._is_balanced(labels, results['mask_encoding']):
                break
        results.update(_image_fields(raster.read(window)))
        # An image smaller than the crop is padded later, and not stretched.
        H, W = (
            crop if seen < side else min(max(round(side * factor), 1), crop)
            for crop, seen, side in zip(
                self.crop_size, labels.shape, raster.shape, strict=True
            )
        )
        return Resize(scale=(W, H)).transform(_with_labels(results, labels))

    def _random_window(self, shape: Shape, factor: float) -> Window:
        spans = []
        for side, crop in zip(shape, self.crop_size, strict=True):
            length = min(max(round(crop / factor), 1), side)
            start = np.random.randint(side - length + 1)
            spans.append(slice(start, start + length))
        return spans[0], spans[1]

    def _is_balanced(self, labels: np.ndarray, encoding: Any) -> bool:
        counts = np.bincount(labels.ravel())[: len(encoding.palette)]
        largest = self.cat_max_ratio * counts.sum()
        return self.cat_max_ratio >= 1 or counts.max() < largest


@TRANSFORMS.register_module()
class Resize(transforms.Resize):
    """mmcv's ``Resize``, for any number of bands."""

    def _resize_img(self, results: Results) -> None:
        results['scale'] = tuple(max(side, 1) for side in results['scale'])
        image, parts = np.atleast_3d(results['img']), []
        for start in range(0, image.shape[2], OPENCV_BANDS):
            results['img'] = image[..., start : start + OPENCV_BANDS]
            super()._resize_img(results)
            parts.append(results['img'])
        results['img'] = np.dstack(parts)


def describe(raster: Raster) -> Results:
    """Return what ``Labels`` must know of the image."""
    return dict(image_shape=raster.shape, exif_orientation=raster.orientation)


def _image_fields(pixels: Pixels) -> Results:
    image, is_missing = pixels
    size = image.shape[:2]
    return dict(img=image, img_shape=size, ori_shape=size, missing=is_missing)


def _with_labels(results: Results, labels: np.ndarray) -> Results:
    if (is_missing := results.pop('missing', None)) is not None:
        labels[is_missing] = results['mask_encoding'].ignore_index
    results['gt_seg_map'] = labels
    results['seg_fields'].append('gt_seg_map')
    return results


def _cached(
    cache: dict[str, Any] | None, path: str, read: Callable[[], Any]
) -> Any:
    if cache is None:
        return read()
    if path not in cache:
        cache[path] = read()
    return copy.deepcopy(cache[path])  # Later steps may write in place.
