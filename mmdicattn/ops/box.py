"""Taking Eq. 4's softmax over a box around each token, which is our addition.

A model that was trained on crops then sees a crop's worth of context anywhere
in a large image, whichever tile a token falls in.
"""

import torch
from torch import Tensor

from .modes import no_autocast

Size = tuple[int, int]


def within_boxes(attention: Tensor, grid: Size, box: Size) -> Tensor:
    """Divide (B, N, K) weights by their mean in each token's box."""
    maps = attention.permute(2, 0, 1).unflatten(2, grid)  # (K, B, H, W)
    down, across = (
        _means(*axis, maps) for axis in zip(grid, box, strict=True)
    )
    with no_autocast(maps):
        means = down @ (maps @ across.T)
    # Far from an atom's peak, all of a box may have underflowed.
    means = means.clamp(min=torch.finfo(means.dtype).tiny)
    return (maps / means).flatten(2).permute(1, 2, 0)


def _means(size: int, box: int, like: Tensor) -> Tensor:
    """Return the matrix of moving means. At the ends a box slides inward.

    Running sums would be cheaper, but their differences lose small terms.
    """
    index = torch.arange(size, device=like.device)
    start = torch.minimum(index - box // 2, index[-1] + 1 - box).clamp(min=0)
    offset = index - start[:, None]
    inside = ((offset >= 0) & (offset < box)).to(like.dtype)
    return inside / inside.sum(1, keepdim=True)
