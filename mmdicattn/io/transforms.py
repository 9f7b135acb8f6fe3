"""The pipeline steps that load a user's images and masks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from mmcv import transforms
from mmcv.image import imresize, rescale_size
from mmcv.transforms import BaseTransform

from mmdicattn.registry import TRANSFORMS
from mmdicattn.validation import check_counts, is_finite

from .labels import Labels
from .raster import Pixels, Raster, ReadOptions
from .reader import open_image
from .tiles import Shape, Window, check_scale, shape_of

Results = dict[str, Any]
OPENCV_BANDS = 128  # The most that it resizes at once.
_MAX_TRIES = 10


@TRANSFORMS.register_module()
class LoadImage(BaseTransform):
    """Read an image upright: as 8-bit BGR, or with ``dtype`` as its bands.

    Args:
        bits: How many bits of a 16-bit picture make white. It is for files
            that do not say, which without it must need over 14 bits.
        cache: Keep a dataset's decoded images in the cache on disk, unless
            they are small. Defaults to True.
        bands: Those to read, counted from 1. Defaults to all but alpha.
        dtype: The files' type, such as 'uint16'. With it the bands keep their
            order and values, as float32.
        fill: With ``dtype``, each band's value for pixels without data.
    """

    def __init__(
        self,
        bits: int | None = None,
        cache: bool = True,
        bands: Any = None,
        dtype: Any = None,
        fill: Any = None,
    ) -> None:
        self.options, self.cache = ReadOptions(bits, bands, dtype, fill), cache

    def transform(self, results: Results) -> Results:
        if 'img_path' not in results:  # An inferencer has read the image.
            return results | _image_fields(Pixels(results['img'], None))
        is_cached = self.cache and 'sample_idx' in results
        file = open_image(results['img_path'], is_cached)
        tile = results.get('tile')
        pixels = Raster(file, self.options).read(tile and tile.window)
        results.update(_image_fields(pixels), image_header=file.header)
        return results


@TRANSFORMS.register_module()
class LoadMask(BaseTransform):
    """Read the labels of a ``SegFolder``'s mask, or name what is wrong.

    Pixels that the image lacks are ignored, as is a tile's overlap.

    Args:
        cache: As for ``LoadImage``.
    """

    def __init__(self, cache: bool = True) -> None:
        self.cache = cache

    def transform(self, results: Results) -> Results:
        if 'seg_map_path' not in results:  # mmseg's inference has none.
            return results
        source = Labels(results, self.cache)
        if tile := results.get('tile'):
            core = source.read(tile.core)
            ignored = results['mask_encoding'].ignore_index
            labels = np.full(shape_of(tile.window), ignored, core.dtype)
            labels[tile.inner] = core
        else:
            labels = source.read()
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
        **options: ``bits``, ``bands``, ``dtype`` and ``fill``, as for
            ``LoadImage``.
    """

    def __init__(
        self,
        crop_size: Sequence[int],
        scale: float = 1,
        ratio_range: Sequence[float] = (1, 1),
        cat_max_ratio: float = 1,
        **options: Any,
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
        self.options = ReadOptions(**options)

    def transform(self, results: Results) -> Results:
        file = open_image(results['img_path'], cached=True)
        results.update(image_header=file.header)
        raster, mask = Raster(file, self.options), Labels(results, cached=True)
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
    """mmcv's ``Resize``, for any number of bands and for slivers."""

    def _resize_img(self, results: Results) -> None:
        image, size = np.atleast_3d(results['img']), results['scale']
        H, W, bands = image.shape
        W_new, H_new = rescale_size((W, H), size) if self.keep_ratio else size
        size = max(W_new, 1), max(H_new, 1)
        options = dict(interpolation=self.interpolation, backend=self.backend)
        parts = np.split(image, range(OPENCV_BANDS, bands, OPENCV_BANDS), 2)
        image = np.dstack([imresize(part, size, **options) for part in parts])
        results.update(
            img=image,
            img_shape=image.shape[:2],
            scale_factor=(size[0] / W, size[1] / H),
            keep_ratio=self.keep_ratio,
        )

    def _resize_seg(self, results: Results) -> None:
        if (labels := results.get('gt_seg_map')) is not None:
            results['gt_seg_map'] = imresize(
                labels,
                results['img_shape'][::-1],
                interpolation='nearest',
                backend=self.backend,
            )


@TRANSFORMS.register_module()
class Letterbox(BaseTransform):
    """Fit all of an image into a square, keeping its aspect ratio.

    Args:
        size: The square's side.
        fill: The value of each band in the margins.
        ratio_range: The bounds of a further random factor, of at most 1. With
            it the image lies at a random place, and else in the middle.
    """

    def __init__(
        self,
        size: int,
        fill: float | Sequence[float] = 128,
        ratio_range: tuple[float, float] | None = None,
    ) -> None:
        check_counts(size=size)
        self.size, self.fill, self.ratio_range = size, fill, ratio_range

    def transform(self, results: Results) -> Results:
        ratio = np.random.uniform(*self.ratio_range) if self.ratio_range else 1
        side = max(round(self.size * min(ratio, 1)), 1)
        image = Resize(side, keep_ratio=True)(dict(img=results['img']))['img']
        H, W, bands = image.shape
        room = np.array([self.size - H, self.size - W])
        top, left = (
            np.random.randint(room + 1) if self.ratio_range else room // 2
        )
        square = np.full((self.size, self.size, bands), self.fill, image.dtype)
        square[top : top + H, left : left + W] = image
        return results | dict(img=square, img_shape=square.shape[:2])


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
