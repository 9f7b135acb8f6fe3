"""A value computed from weights, and kept until they change."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Generic, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook

T = TypeVar('T')

# Fused optimisers write without leaving a mark on the weights.
_stale_after_a_step: WeakSet['WeightCache[Any]'] = WeakSet()


@register_optimizer_step_post_hook
@torch.compiler.disable
def _after_step(*_: Any) -> None:
    while _stale_after_a_step:
        _stale_after_a_step.pop().clear()


class WeightCache(Generic[T]):
    """Sees every change to the weights but a write through ``.data``."""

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
            if any(weight.requires_grad for weight in weights):
                _stale_after_a_step.add(self)
        return entry[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles start empty."""
        return type(self), ()
