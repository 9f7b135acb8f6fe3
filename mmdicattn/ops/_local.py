"""The ``local`` option: a convolution over the token grid."""

from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor


class Local(NamedTuple):
    kernel: Tensor  # (K, 1, 3, 3)
    grid: tuple[int, int]


def add_neighbours(codes: Tensor, local: Local) -> Tensor:
    """Add the convolution of the last H x W codes to them."""
    (B, N, K), (H, W) = codes.shape, local.grid
    num_prefix = N - H * W
    grid = codes[:, num_prefix:].reshape(B, H, W, K).permute(0, 3, 1, 2)
    neighbours = F.conv2d(grid, local.kernel, padding=1, groups=K)
    neighbours = neighbours.permute(0, 2, 3, 1).reshape(B, H * W, K)
    return codes + F.pad(neighbours, (0, 0, num_prefix, 0))
