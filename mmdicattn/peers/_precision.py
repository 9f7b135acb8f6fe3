"""Room for sums over all tokens."""

from collections.abc import Callable

import torch
from torch import Tensor


def widen(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def without_overflow(step: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Run ``step`` in the dtype of ``x``, or in float32 if that is float16.

    A Gram matrix of many tokens passes 65,504. bfloat16 has the range.
    """
    if x.is_meta:  # where autocast cannot even be switched off
        return step(x)
    with torch.autocast(x.device.type, enabled=False):
        return step(x.float()).half() if x.dtype == torch.half else step(x)
