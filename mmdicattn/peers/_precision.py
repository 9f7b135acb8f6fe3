"""Room for sums over all tokens."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..ops._modes import no_autocast


def without_overflow(step: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Run ``step`` in the dtype of ``x``, or in float32 if that is float16.

    A Gram matrix of many tokens passes 65,504. bfloat16 has the range.
    """
    with no_autocast(x):
        return step(x.float()).half() if x.dtype == torch.half else step(x)
