"""Large tensors on a CPU, without the cost of touching new pages.

Linux clears each page at its first use. For a layer's output that takes a
third as long as a matrix product does.
"""

import math
from functools import cache

import numpy as np
import torch
from torch import Tensor

_HEAP_BYTES = 31 * 2**20  # glibc's heap serves blocks of less than 32 MiB.


def empty(like: Tensor, *shape: int) -> Tensor:
    """``like.new_empty(shape)``, in huge pages if it is large."""
    size = math.prod(shape) * like.element_size()
    if not like.is_cpu or size <= _HEAP_BYTES:
        return like.new_empty(shape)
    # NumPy asks for huge pages, and torch does not.
    memory = torch.from_numpy(np.empty(size, np.uint8))
    # Autograd restricts in-place changes to a view, unless it is detached.
    return memory.view(like.dtype).view(shape).detach()


@cache
def keep_freed_memory() -> None:
    """Have the allocator reuse temporaries, and not return them to Linux.

    glibc keeps blocks up to the size of the largest that it has seen freed.
    """
    torch.empty(_HEAP_BYTES, dtype=torch.uint8, device='cpu')
