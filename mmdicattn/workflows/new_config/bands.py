"""Whether images are pictures or have bands of their own, and their range."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from mmdicattn.io.problems import BadData
from mmdicattn.io.raster import (
    FULL_DEPTH,
    ReadOptions,
    alpha_question,
    depth,
    depth_question,
)
from mmdicattn.io.scan import ImageStats

from .survey import Survey


class BandPlan(NamedTuple):
    options: ReadOptions
    std: list[float] | None = None  # For bands. Their means are the fill.


def plan_bands(
    survey: Survey,
    picked: Sequence[int] | None,
    bits: int | None,
    needs_picture: bool,
) -> BandPlan:
    """``needs_picture`` is for weights that were trained on pictures."""
    images = [*survey.images.values()]
    odd = next((x for x in images if x.has_data_in_alpha), None)
    if odd and not picked:
        raise alpha_question(
            f'The last band of {odd.header.path} is tagged as transparency, '
            'but looks like data.',
            odd.count + 1,
        )
    could_be_picture = all(
        x.count in (1, 3)
        and x.dtype.kind != 'f'
        and 0 <= x.low <= x.peak < 2**16
        for x in images
    )
    has_bytes = any(x.dtype == np.uint8 for x in images)
    if could_be_picture and (bits or needs_picture or has_bytes):
        return BandPlan(ReadOptions(_bits(images, bits), picked))
    if bits:
        raise ValueError(
            '--image-bits is for grey or colour pictures. These bands keep '
            'their own values, so drop it.'
        )
    first = images[0]
    for other in images:
        if (other.count, depth(other.dtype)) != (
            first.count,
            depth(first.dtype),
        ):
            raise BadData(
                f'{first.header.path} has {first.count} bands of '
                f'{first.dtype}, and {other.header.path} has {other.count} of '
                f'{other.dtype}. Save all alike, or pick bands that all have '
                'with --bands.'
            )
    mean, std = _mean_and_std(survey, picked or range(1, first.count + 1))
    options = ReadOptions(None, picked, first.dtype.name, _rounded(mean))
    return BandPlan(options, _rounded(np.where(std > 0, std, 1)))


def _bits(images: Sequence[ImageStats], given: int | None) -> int | None:
    """Return the depth of the wide files whose tags do not give it."""
    untagged = [x for x in images if x.dtype != np.uint8 and not x.white]
    if not untagged:
        return given
    brightest = max(untagged, key=lambda x: x.peak)
    path, peak = brightest.header.path, brightest.peak
    if given is None and peak < FULL_DEPTH:
        raise depth_question(path, peak)
    if given is not None and peak >= 2**given:
        raise BadData(
            f'{path} reaches {peak}, more than --image-bits {given} holds.'
        )
    return given or 16


def _mean_and_std(
    survey: Survey, bands: Sequence[int]
) -> tuple[np.ndarray, np.ndarray]:
    training = (x for key, x in survey.images.items() if key[0] == 'train')
    moments = np.concatenate([x.moments for x in training])  # type: ignore[arg-type]
    weights, means, variances = moments.swapaxes(0, 1)
    if (empty := np.flatnonzero(weights.sum(0) == 0)).size:
        raise BadData(
            f'Band {bands[empty[0]]} has no data in any training image. Leave '
            'it out with --bands.'
        )
    mean = np.average(means, 0, weights)
    variance = np.average(variances + (means - mean) ** 2, 0, weights)
    return mean, variance**0.5


def _rounded(values: np.ndarray) -> list[float]:
    return [float(f'{value:.6g}') for value in values]
