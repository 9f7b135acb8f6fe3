"""A value computed from weights, and kept until they change."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar

import torch
from torch import Tensor

T = TypeVar('T')


class WeightCache(Generic[T]):
    """Sees in-place writes and replaced weights, but not ``.data`` writes."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._entry: tuple[Hashable, T, list[Tensor]] | None = None

    def get(
        self,
        compute: Callable[[], T],
        weights: Sequence[Tensor],
        settings: Hashable,
    ) -> T:
        stamps = tuple(
            (weight.data_ptr(), weight.is_inference() or weight._version)
            for weight in weights
        )
        entry = self._entry
        if entry is None or entry[0] != (stamps, settings):
            # A tensor made in inference mode could never enter a graph.
            with torch.inference_mode(False), torch.no_grad():
                # Holding the weights stops their addresses being reused.
                held = [weight.detach() for weight in weights]
                entry = self._entry = ((stamps, settings), compute(), held)
        return entry[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles start empty."""
        return type(self), ()
