"""The one confusion matrix, from which the scores and the report come."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

_CHUNK = 2**22  # The labels that are counted at once.


class Confusion(NamedTuple):
    """Exact counts of the pairs of true and predicted labels that occur.

    Attributes:
        num_classes: K.
        codes: Each pair, as true * (K + 1) + predicted. A prediction of K
            stands for the outputs of a head that are no class.
        counts: How often it occurs. A pair may be listed more than once.
    """

    num_classes: int
    codes: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(
        cls, true: Tensor, predicted: Tensor, K: int, ignored: int = -1
    ) -> 'Confusion':
        """Count all pairs whose true label is a class, and not ignored."""
        parts = []
        chunks = (x.flatten().split(_CHUNK) for x in (true, predicted))
        for labels, guesses in zip(*chunks, strict=True):
            labels = labels.to(guesses.device).long()
            is_scored = (labels >= 0) & (labels < K) & (labels != ignored)
            # A label map has long runs, which are quicker to count than sort.
            codes = labels * (K + 1) + guesses.long().clamp(max=K)
            codes.masked_fill_(~is_scored, -1)
            runs = torch.unique_consecutive(codes, return_counts=True)
            parts.append(cls(K, *(x.cpu().numpy() for x in runs)))
        return cls.total(parts)

    @classmethod
    def total(cls, parts: Sequence['Confusion']) -> 'Confusion':
        sizes, codes, counts = zip(*parts, strict=True)
        found, index = np.unique(np.concatenate(codes), return_inverse=True)
        sums = _sums(index, np.concatenate(counts), len(found))
        return cls(sizes[0], found[found >= 0], sums[found >= 0])

    def areas(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Count each class's right, true and predicted labels."""
        K, counts = self.num_classes, self.counts
        true, predicted = np.divmod(self.codes, K + 1)
        right = _sums(true, counts * (true == predicted), K)
        guesses = _sums(predicted, counts, K + 1)[:K]
        return right, _sums(true, counts, K), guesses

    def scores(self) -> dict[str, np.ndarray]:
        """Return each class's figures, as NaN where there is none."""
        right, true, predicted = self.areas()
        with np.errstate(invalid='ignore'):
            return dict(
                Share=true / true.sum(),
                IoU=right / (true + predicted - right),
                Dice=2 * right / (true + predicted),
                Precision=right / predicted,
                Recall=right / true,
            )

    def among(self, classes: Sequence[int]) -> np.ndarray:
        """Return the dense matrix of a few classes, with the true in rows."""
        known = dict(zip(self.codes.tolist(), self.counts, strict=True))
        row = self.num_classes + 1
        rows = [[known.get(i * row + j, 0) for j in classes] for i in classes]
        return np.array(rows, np.int64).reshape(len(classes), len(classes))


def _sums(index: np.ndarray, counts: np.ndarray, size: int) -> np.ndarray:
    sums = np.zeros(size, np.int64)
    np.add.at(sums, index, counts)
    return sums
