"""Keeping a solve until the weights change, in two ways.

Eager code reads the weights' version counters, which costs a GPU nothing.
Compiled graphs and tensors made in inference mode have no such counters, so
there the weights are compared by value.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar
from weakref import WeakSet

import torch
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.utils.weak import WeakIdKeyDictionary

from mmdicattn.ops.fast.batched import solve_stacked
from mmdicattn.ops.modes import never_compiled
from mmdicattn.validation import has_torch

Result = TypeVar('Result')

# Fused optimisers write without raising the version counters.
_stale_after_a_step: WeakSet['WeightCache'] = WeakSet()


@register_optimizer_step_post_hook
@never_compiled
def _after_step(*_: Any) -> None:
    while _stale_after_a_step:
        _stale_after_a_step.pop().clear()


class WeightCache:
    """Sees every change to the weights but a write through ``.data``."""

    def __init__(self) -> None:
        self.clear()

    def clear(self) -> None:
        self._entry: tuple[object, Any, list[Tensor]] | None = None

    def get(
        self,
        solve: Callable[..., Result],
        weights: Sequence[Tensor],
        settings: tuple[Any, ...],
    ) -> Result:
        """Return ``solve(*weights, *settings)``."""
        key = [(w.data_ptr(), w._version) for w in weights], settings
        entry = self._entry
        if entry is None or entry[0] != key:
            # A tensor made in inference mode could never enter a graph.
            with torch.inference_mode(False), torch.no_grad():
                # Holding the weights stops their addresses being reused.
                held = [weight.detach() for weight in weights]
                entry = self._entry = key, solve(*weights, *settings), held
            if any(weight.requires_grad for weight in weights):
                _stale_after_a_step.add(self)
        return entry[1]

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles start empty."""
        return type(self), ()


# By the first weight's storage, so that an entry goes with its model.
_by_value = WeakIdKeyDictionary()


def cached_by_value(weights: list[Tensor], *settings: Any) -> list[Tensor]:
    """Return ``solve_stacked(weights, *settings)``."""
    first = weights[0]
    entries = _by_value.setdefault(first.untyped_storage(), {})
    key = (first.storage_offset(), first.shape, len(weights), *settings)
    # A comparison waits for the device, which a capture forbids.
    capturing = first.is_cuda and torch.cuda.is_current_stream_capturing()
    if not capturing:
        values = torch.cat([weight.flatten() for weight in weights])
        if key not in entries or not torch.equal(values, entries[key][0]):
            entries[key] = values, solve_stacked(weights, *settings)
    elif key not in entries:
        return solve_stacked(weights, *settings)
    # Copies, which the graph is free to overwrite.
    return [stack.clone() for stack in entries[key][1]]


# Before torch 2.8, nothing keeps an operator out of the compiler's CUDA
# graphs, and a compiled graph must solve on every call.
CAN_CACHE_COMPILED = has_torch('2.8')
if CAN_CACHE_COMPILED:
    cached_by_value = torch.library.custom_op(
        'mmdicattn::cached_solve',
        cached_by_value,
        mutates_args=(),
        schema='(Tensor[] weights, float l2, bool sparse, bool local, '
        'ScalarType dtype) -> Tensor[]',
        tags=(torch.Tag.cudagraph_unsafe,),
    )
    torch.library.register_fake(cached_by_value, solve_stacked)
