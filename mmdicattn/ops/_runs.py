"""On a CPU, tokens go through the coder in runs that stay in the cache."""

from collections.abc import Callable

import torch
from torch import Tensor

from ._modes import is_eager_cpu

# A shorter run spends its time repacking the weights for each product.
_ELEMENTS_PER_THREAD = 2**18
_MIN_TOKENS = 256


def run_length(width: int) -> int:
    elements = _ELEMENTS_PER_THREAD * torch.get_num_threads()
    return max(elements // width, _MIN_TOKENS)


def in_runs(
    function: Callable[[Tensor], Tensor], x: Tensor, width: int
) -> Tensor:
    """Apply to (B, N, C) a function that maps each token to ``width``."""
    if not is_eager_cpu(x) or x.shape[0] * x.shape[1] <= run_length(width):
        return function(x)
    runs = x.flatten(0, 1).split(run_length(width))
    return torch.cat([function(run) for run in runs]).view(*x.shape[:2], -1)
