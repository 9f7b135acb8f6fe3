"""Whether images are pictures or have bands of their own, and their range."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmdicattn.io.images import ambiguous_depth_message
from mmdicattn.io.problems import BadData
from mmdicattn.io.rasters import Bands, Reading, depth
from mmdicattn.io.tiles import Shape

_SAMPLED = 2**14  # The pixels of each chunk that the statistics come from.


class BandPlan(NamedTuple):
    reading: Reading
    std: list[float] | None = None  # For bands. Their means are the fill.


class BandSurvey:
    """Reads every image's ``bands``, or else all but alpha."""

    def __init__(self, bands: Sequence[int] | None) -> None:
        self._picked = bands
        # A file of each number of bands and type.
        self._examples: dict[tuple[int, str], Path] = {}
        self._peak: tuple[int, Path] | None = None  # Of the wider integers.
        self._has_negatives = False
        self._odd_alpha: Path | None = None
        # By the number of bands: each chunk's pixels, means and variances.
        self._moments: dict[int, list[Any]] = {}

    def add(self, path: Path, is_training: bool) -> tuple[Shape, int, bytes]:
        """Return a file's upright shape, its EXIF tag and its pixels' hash."""
        file, digest = Bands(path), hashlib.sha256()
        bands = file.choose(self._picked)
        self._examples.setdefault((len(bands), file.dtype), path)
        for window in file.chunks():
            values, missing = file.read(window, bands)
            digest.update(values.tobytes())
            if values.dtype.kind != 'f' and values.itemsize > 1:
                known = np.ma.array(values, mask=missing).filled(0)
                peak = int(known.max()), path
                self._peak = max(self._peak or peak, peak)
                self._has_negatives |= bool(known.min() < 0)
            if is_training:
                self._add_moments(values, missing)
            if file.alphas and not (self._picked or self._odd_alpha):
                alpha = file.read(window, file.alphas)[0]
                is_partial = (alpha > 0) & (alpha < alpha.max())
                self._odd_alpha = path if is_partial.mean() > 0.25 else None
        return file.shape, file.orientation, digest.digest()

    def plan(self, bits: int | None, needs_picture: bool) -> BandPlan:
        """``needs_picture`` is for weights that were trained on pictures."""
        if self._odd_alpha:
            print(
                f'The last band of {self._odd_alpha} is tagged as '
                'transparency, and is left out, but it looks like data. To '
                'use it, name all the bands, as in --bands 1 2 3 4.'
            )
        counts, types = map(set, zip(*self._examples, strict=True))
        is_unsigned = types <= {'uint8', 'uint16'}
        # Pillow also reads signed grey, if its values fit 16 bits.
        fits = self._peak and self._peak[0] < 2**16 and not self._has_negatives
        is_grey = counts == {1} and fits and 'float' not in map(depth, types)
        could_be_picture = counts <= {1, 3} and (is_unsigned or is_grey)
        # Values that leave most of 16 bits unused would lose their detail.
        keeps_values = 'uint8' not in types and (
            self._picked or not is_unsigned or self._is_dim()
        )
        if could_be_picture and (bits or needs_picture or not keeps_values):
            return BandPlan(Reading(self._bits(bits), self._picked))
        if bits:
            raise ValueError(
                '--image-bits is for grey or colour pictures. These bands '
                'keep their own values, so drop it.'
            )
        return self._own_bands()

    def _is_dim(self) -> bool:
        """A few bright pixels, such as a cloud's, do not count."""
        if self._peak and self._peak[0] < 2**14:
            return True
        statistics = map(self._statistics, self._moments)
        return all((mean + 3 * std).max() < 2**14 for mean, std in statistics)

    def _bits(self, given: int | None) -> int | None:
        if self._peak is None:
            return given
        peak, path = self._peak
        if given is None and peak < 2**14:
            raise BadData(ambiguous_depth_message(path, peak))
        if given is not None and peak >= 2**given:
            raise BadData(
                f'{path} reaches {peak}, more than --image-bits {given} holds.'
            )
        return given or 16

    def _own_bands(self) -> BandPlan:
        ((count, dtype), path), *others = self._examples.items()
        for (its_count, its_dtype), other in others:
            if (its_count, depth(its_dtype)) != (count, depth(dtype)):
                raise BadData(
                    f'{path} has {count} bands of {dtype}, and {other} has '
                    f'{its_count} of {its_dtype}. Save all alike, or pick '
                    'bands that all have with --bands.'
                )
        mean, std = self._statistics(count)
        reading = Reading(None, self._picked, dtype, _rounded(mean))
        return BandPlan(reading, _rounded(np.where(std > 0, std, 1)))

    def _statistics(self, count: int) -> tuple[np.ndarray, np.ndarray]:
        weights, means, variances = np.stack(self._moments[count], 1)
        if (empty := np.flatnonzero(weights.sum(0) == 0)).size:
            band = (self._picked or range(1, count + 1))[empty[0]]
            raise BadData(
                f'Band {band} has no data in any training image. Leave it out '
                'with --bands.'
            )
        mean = np.average(means, 0, weights)
        variance = np.average(variances + (means - mean) ** 2, 0, weights)
        return mean, variance**0.5

    def _add_moments(self, values: np.ndarray, missing: Any) -> None:
        count = values.shape[2]
        pixels: Any = np.ma.array(values, mask=missing).reshape(-1, count)
        step = max(len(pixels) // _SAMPLED, 1) | 1
        sample = pixels[::step].astype(float)
        moments = sample.count(0) * step, sample.mean(0), sample.var(0)
        rows = [np.ma.filled(row, 0) for row in moments]
        self._moments.setdefault(count, []).append(rows)


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f'{value:.6g}') for value in values]
