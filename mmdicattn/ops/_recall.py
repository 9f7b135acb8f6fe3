"""The solve as an operator that a compiled graph calls, and that remembers.

A graph cannot ask whether its weights have changed, and nothing tells it of
a write through ``.data``. So the operator compares their values.
"""

from typing import Any

import torch
from torch import Tensor
from torch.utils.weak import WeakIdKeyDictionary

from ._solve import solve

# Before torch 2.8, nothing keeps an operator out of the compiler's CUDA
# graphs, and a compiled graph must solve on every call.
CAN_RECALL = hasattr(torch.Tag, 'cudagraph_unsafe')
_OPTIONS: dict[str, Any] = (
    dict(tags=(torch.Tag.cudagraph_unsafe,)) if CAN_RECALL else {}
)

# By the first weight's storage, so that an entry goes with its model.
_remembered = WeakIdKeyDictionary()


@torch.library.custom_op(
    'mmdicattn::recall',
    mutates_args=(),
    schema='(Tensor[] weights, str coder, float l2, bool folded, '
    'ScalarType dtype) -> Tensor[]',
    **_OPTIONS,
)
def recall(weights: list[Tensor], *settings: Any) -> list[Tensor]:
    """Return ``solve(weights, *settings)``."""
    first = weights[0]
    entries = _remembered.setdefault(first.untyped_storage(), {})
    key = (first.storage_offset(), first.shape, len(weights), *settings)
    # A comparison waits for the device, which a capture forbids.
    capturing = first.is_cuda and torch.cuda.is_current_stream_capturing()
    if not capturing:
        values = torch.cat([weight.flatten() for weight in weights])
        if key not in entries or not torch.equal(values, entries[key][0]):
            entries[key] = values, solve(weights, *settings)
    elif key not in entries:
        return solve(weights, *settings)
    # Copies, which the graph is free to overwrite.
    return [stack.clone() for stack in entries[key][1]]


recall.register_fake(solve)
