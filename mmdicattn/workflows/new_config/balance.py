"""Suiting the loss, the crops and the scale to a set's rare classes."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from mmdicattn.io.problems import abbreviate

_RARE = 0.2  # Of an even share.
_DOMINANT = 0.9
_MIN_WIDTH = 4  # The pixels across, below which a model loses a structure.
_USUAL_RATIO = 0.75


class Balance(NamedTuple):
    class_weight: list[float] | None = None
    cat_max_ratio: float = _USUAL_RATIO
    min_scale: float = 0  # The least factor that keeps the thinnest class.
    rarest: int = 0
    share: float = 1
    absent: Sequence[int] = ()  # The classes without a training pixel.

    def describe(self, names: Sequence[str]) -> Iterator[str]:
        if self.absent:
            absent = abbreviate([repr(names[x]) for x in self.absent])
            yield f'No training pixel is of {absent}, so that is not learned.'
        if self.class_weight:
            yield (
                f'{names[self.rarest]!r} has only {100 * self.share:.2g}% of '
                'the pixels, so the loss weighs rare classes more.'
            )
        if self.cat_max_ratio > _USUAL_RATIO:
            yield (
                'One class fills most of the images, so crops are drawn where '
                'the others are, and thin ones are not shrunk away.'
            )


def plan_balance(pixels: np.ndarray, interior: np.ndarray) -> Balance:
    """Take each class's pixels, and those that lie on no edge."""
    shares, present = pixels / pixels.sum(), np.flatnonzero(pixels)
    rarest = int(present[shares[present].argmin()])
    balance = Balance(absent=np.flatnonzero(pixels == 0).tolist())
    if shares[rarest] >= _RARE / len(present):
        return balance
    # These weights are ENet's, with a bound of about 8 on their ratio.
    weights = 1 / np.log(1.1 + shares)
    balance = balance._replace(
        class_weight=weights.round(1).tolist(),
        rarest=rarest,
        share=shares[rarest],
    )
    if shares.max() < _DOMINANT:
        return balance
    # A stripe has two edge pixels for each of its length.
    widths = 2 * pixels[present] / np.maximum(pixels - interior, 1)[present]
    return balance._replace(
        # With the crops' help, the full weights would thicken thin classes.
        class_weight=np.sqrt(weights).round(1).tolist(),
        cat_max_ratio=min(round(float(shares.max()), 3), 0.999),
        min_scale=min(_MIN_WIDTH / widths.min(), 1),
    )
