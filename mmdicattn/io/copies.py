"""Finding copies of an image, and the neighbouring frames of a video.

Two images are compared by the correlation of their thumbnails' cosine
transforms. Brightness and size drop out of that, and a flip or a quarter turn
only changes signs and transposes.
"""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np

NEAR, SAME = 0.95, 0.98  # The correlations of a likely and of a sure copy.
_SIDE = 16
_FREQUENCIES = np.arange(_SIDE)
# Many unrelated photos share their coarsest layout, so that counts less.
_WEIGHTS = np.hypot(_FREQUENCIES[:, None], _FREQUENCIES) ** 0.5
_MIRROR = (-1) ** _FREQUENCIES
_FLIPS = 1, _MIRROR, _MIRROR[:, None], _MIRROR * _MIRROR[:, None]
_BLOCK = 512  # The images that are compared with all others at once.
_RANDOM_PAIRS = 2000
_DETAIL_SIDE, _SHARED_DETAIL = 128, 0.5


class Fingerprint(NamedTuple):
    digest: bytes  # Of the exact pixels.
    spectrum: np.ndarray  # Of unit length, or zero for a blank image.

    @property
    def is_blank(self) -> bool:
        return not self.spectrum.any()


def fingerprint(digest: bytes, preview: np.ndarray) -> Fingerprint:
    small = _grey(preview, _SIDE).astype(float)
    is_varied = (preview[1:] != preview[:-1]).any() or np.ptp(
        preview[0], 0
    ).any()
    spectrum = cv2.dct(small) * _WEIGHTS * is_varied
    spectrum /= max(np.linalg.norm(spectrum), 1e-30)
    return Fingerprint(digest[:12], spectrum.astype(np.float16))


def exact_copies(prints: Sequence[Fingerprint]) -> Iterator[tuple[int, int]]:
    """Pair each image with the first that has its pixels, unless blank."""
    first: dict[bytes, int] = {}
    for index, one in enumerate(prints):
        if first.setdefault(one.digest, index) != index and not one.is_blank:
            yield first[one.digest], index


def near_copies(
    prints: Sequence[Fingerprint], least: float
) -> Iterator[tuple[int, int]]:
    """Pair each image with the earlier one most like it, if that is a copy."""
    spectra = _spectra(prints)
    # A fixed camera makes all images alike, and a copy must stand out.
    typical = np.quantile(_any_way_up(*_random_pairs(spectra)), 0.25)
    least = max(least, 1 - (1 - typical) / 5)
    outlines = (abs(spectra) + abs(spectra).swapaxes(1, 2)).reshape(
        -1, _SIDE**2
    )
    outlines /= np.linalg.norm(outlines, axis=1, keepdims=True) + 1e-30
    for start in range(1, len(spectra), _BLOCK):
        rows = np.arange(start, min(start + _BLOCK, len(spectra)))
        likeness = outlines[rows] @ outlines[: rows[-1]].T
        likeness[:, start:] = np.tril(likeness[:, start:], -1)
        nearest = likeness.argmax(1)
        is_copy = _any_way_up(spectra[rows], spectra[nearest]) > least
        yield from zip(nearest[is_copy], rows[is_copy], strict=True)


def shared_between(
    is_training: Sequence[bool], prints: Sequence[Fingerprint], least: float
) -> list[tuple[int, int]]:
    """Pair each image that is not for training with a copy of it that is."""
    order = sorted(range(len(prints)), key=lambda i: not is_training[i])
    ordered, original = [prints[i] for i in order], dict[int, int]()
    pairs = [*near_copies(ordered, least), *exact_copies(ordered)]
    for first, second in sorted(pairs, key=lambda pair: pair[1]):
        first, second = original.get(order[first], order[first]), order[second]
        if is_training[first] and not is_training[second]:
            original[second] = first
    return [(first, second) for second, first in original.items()]


def share_detail(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two images agree in their texture, and not only their layout."""
    side = min(*first.shape[:2], *second.shape[:2], _DETAIL_SIDE)
    one, other = (
        np.sign(cv2.Laplacian(_grey(x, side), -1)) for x in (first, second)
    )
    turns = (np.rot90(x, k) for x in (other, other.T) for k in range(4))
    return max((one * x).mean() for x in turns) > _SHARED_DETAIL


def neighbouring_frames(prints: Sequence[Fingerprint]) -> list[int]:
    """List each i whose image is continued by i + 1, the surest first.

    Such a pair is more alike than nine in ten random pairs. If most pairs in
    this order stand out, the images are videos, and all pairs are listed.
    """
    spectra = _spectra(prints)
    chance = np.quantile(_correlation(*_random_pairs(spectra)), [0.8, 0.9])
    likeness = _correlation(spectra[:-1], spectra[1:])
    is_video = (likeness > chance[0]).sum() > 0.7 * len(likeness)
    order = np.argsort(-likeness, kind='stable')
    return [i for i in order.tolist() if is_video or likeness[i] > chance[1]]


def _grey(pixels: np.ndarray, side: int) -> np.ndarray:
    # Summing band by band is many times as fast as NumPy's mean over them.
    grey: Any = sum(
        x.astype(np.float32) for x in np.atleast_3d(pixels).transpose(2, 0, 1)
    )
    return cv2.resize(grey, (side, side), interpolation=cv2.INTER_AREA)


def _spectra(prints: Sequence[Fingerprint]) -> np.ndarray:
    return np.array([x.spectrum for x in prints], np.float32)


def _random_pairs(spectra: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    count, rng = len(spectra), np.random.default_rng(0)
    first = rng.integers(count, size=_RANDOM_PAIRS)
    apart = rng.integers(1, max(count, 2), _RANDOM_PAIRS)
    return spectra[first], spectra[(first + apart) % count]


def _correlation(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first * second).sum((1, 2))


def _any_way_up(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    turns = second, second.swapaxes(1, 2)
    return np.max(
        [_correlation(first, x * y) for x in turns for y in _FLIPS], 0
    )
