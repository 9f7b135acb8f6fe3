"""The ``local`` option: a convolution over the token grid."""

from collections.abc import Callable
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor, nn

from ._modes import is_intercepted, needs_plain_ops


class Local(NamedTuple):
    convolve: Callable[[Tensor], Tensor]
    grid: tuple[int, int]


def bind(conv: nn.Conv2d) -> Callable[[Tensor], Tensor]:
    """Tie a convolution to its present weights, unless a user altered it.

    By the time that it is recomputed, ``functional_call`` has put others back.
    """
    altered = is_intercepted(conv) or bool(conv._forward_hooks)
    if altered or type(conv) is not nn.Conv2d or needs_plain_ops():
        return conv
    weight, bias = conv.weight, conv.bias
    return lambda grid: conv._conv_forward(grid, weight, bias)


def add_neighbours(codes: Tensor, local: Local) -> Tensor:
    """Add the convolution of the last H x W codes to them."""
    (B, N, K), (H, W) = codes.shape, local.grid
    num_prefix = N - H * W
    grid = codes[:, num_prefix:].reshape(B, H, W, K).permute(0, 3, 1, 2)
    neighbours = local.convolve(grid).permute(0, 2, 3, 1).reshape(B, H * W, K)
    return codes + F.pad(neighbours, (0, 0, num_prefix, 0))
