"""The one pass over a sample, for ``new-config`` and ``check-data``."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from .copies import Fingerprint, fingerprint
from .masks import LabelSource, MaskValues, merge_values
from .raster import Bands
from .reader import Header
from .tiles import Overview, Window

_PREVIEW_SIDE = 1024
_SAMPLED = 2**14  # The pixels of each chunk that the moments come from.


class ImageStats(NamedTuple):
    """What an image's stored values are like. It holds no pixels."""

    header: Header
    count: int  # type: ignore[assignment]
    dtype: np.dtype
    white: int | None
    low: int
    peak: int
    # (chunks, 3, bands): each band's number of values, mean and variance.
    moments: np.ndarray | None
    has_data_in_alpha: bool
    fingerprint: Fingerprint


class MaskStats(NamedTuple):
    """A mask's distinct values, and how many pixels have each."""

    values: MaskValues
    pixels: np.ndarray
    interior: np.ndarray  # Those whose four neighbours have the same value.


def scan_image(
    image: Bands, max_chunks: int | None = None
) -> tuple[ImageStats, np.ndarray]:
    """Return the statistics, and a preview of the first three bands."""
    file, count = image.file, len(image.bands)
    preview, digest = Overview(image.shape, _PREVIEW_SIDE), hashlib.sha256()
    is_picture = image.dtype == np.uint8 and count in (1, 3)
    moments, low, peak, has_data_in_alpha = [], 0, 0, False
    for window in file.chunks()[:max_chunks]:
        values, missing = image.stored(window)
        if missing is not None:
            values = np.where(missing, 0, values)
        digest.update(values.tobytes())
        preview.add(window, values[..., :3])
        if not is_picture:
            moments.append(_moments(values, missing))
            low = min(low, int(values.min()))
            peak = max(peak, int(values.max()))
        has_data_in_alpha |= _has_data_in_alpha(image, window)
    stats = ImageStats(
        file.header._replace(place=None),
        *(count, image.dtype, image.white, low, peak),
        np.array(moments) if moments else None,
        has_data_in_alpha,
        fingerprint(digest.digest(), preview.pixels),
    )
    return stats, preview.pixels


def scan_labels(
    source: LabelSource, max_chunks: int | None = None
) -> tuple[MaskStats, np.ndarray]:
    """Return the statistics, and a preview of indices into their values."""
    preview, windows = Overview(source.shape, _PREVIEW_SIDE), source.chunks()
    parts, counts, samples = [], [], []
    for window in windows[:max_chunks]:
        values, indices = source.read(window)
        size = len(values.colours)
        parts.append(values)
        counts.append(_count(indices, size))
        samples.append(preview.sample(window, indices).copy())
    merged, positions = merge_values(parts)
    totals = np.zeros((len(merged.colours), 2), np.int64)
    for index, position in enumerate(positions):
        np.add.at(totals, position, np.transpose(counts[index]))
        preview.paste(windows[index], position[samples[index]])
    return MaskStats(merged, totals[:, 0], totals[:, 1]), preview.pixels


def count_labels(
    labels: np.ndarray, pixels: Sequence[int] | np.ndarray, num_classes: int
) -> np.ndarray:
    """Sum the pixels of each class, and in a last entry the ignored ones."""
    totals = np.zeros(num_classes + 1, np.int64)
    np.add.at(totals, np.minimum(labels.astype(int), num_classes), pixels)
    return totals


def _moments(values: np.ndarray, missing: Any) -> np.ndarray:
    pixels: Any = np.ma.array(
        values, mask=missing if missing is not None else False
    )
    pixels = pixels.reshape(-1, values.shape[2])
    step = max(len(pixels) // _SAMPLED, 1) | 1
    sample = pixels[::step].astype(float)
    rows = sample.count(0) * step, sample.mean(0), sample.var(0)
    return np.array([np.ma.filled(row, 0) for row in rows])


def _has_data_in_alpha(image: Bands, window: Window) -> bool:
    """Transparency is mostly all or nothing, and a measured band is not."""
    if not (alphas := [x for x in image.file.alphas if x not in image.bands]):
        return False
    alpha = image.file.read(window, alphas)[0]
    return bool(((alpha > 0) & (alpha < alpha.max())).mean() > 0.25)


def _count(indices: np.ndarray, size: int) -> list[np.ndarray]:
    """Count each index's pixels by its runs, and then take off its edges."""
    flat, middle = indices.ravel(), indices[1:-1, 1:-1]
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    lengths = np.diff(starts, append=flat.size)
    pixels = np.bincount(flat[starts], lengths, size).astype(np.int64)
    is_edge = np.ones(indices.shape, bool)
    is_edge[1:-1, 1:-1] = (middle != indices[:-2, 1:-1]) | (
        middle != indices[2:, 1:-1]
    )
    is_edge[1:-1, 1:-1] |= (middle != indices[1:-1, :-2]) | (
        middle != indices[1:-1, 2:]
    )
    return [pixels, pixels - np.bincount(indices[is_edge], minlength=size)]
