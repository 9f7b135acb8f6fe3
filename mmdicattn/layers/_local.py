"""The ``local`` option: a convolution over the token grid."""

import math

import torch.nn.functional as F
from torch import Tensor, nn


def add_neighbours(
    codes: Tensor, conv: nn.Conv2d, hw_shape: tuple[int, int] | None
) -> Tensor:
    """Add the convolution of the last H x W codes to them."""
    B, N, K = codes.shape
    if hw_shape is None:
        raise ValueError(
            'local=True convolves over the token grid: pass hw_shape=(H, W).'
        )
    if len(hw_shape) != 2 or min(hw_shape) < 1 or math.prod(hw_shape) > N:
        raise ValueError(
            f'hw_shape must be (H, W) with 0 < H * W <= {N}, the number of '
            f'tokens, got {tuple(hw_shape)}.'
        )
    H, W = hw_shape
    num_prefix = N - H * W
    grid = codes[:, num_prefix:].reshape(B, H, W, K).permute(0, 3, 1, 2)
    neighbours = conv(grid).permute(0, 2, 3, 1).reshape(B, H * W, K)
    return codes + F.pad(neighbours, (0, 0, num_prefix, 0))
