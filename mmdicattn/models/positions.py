"""A ViT's position embeddings: their grid, their start and their resizing."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdicattn.ops.modes import holds_statically

Size = tuple[int, int]


def patch_grid(img_size: int | Sequence[int], patch: int) -> Size:
    sides = img_size if isinstance(img_size, Sequence) else [img_size] * 2
    if len(sides) != 2 or min(sides) < 1:
        raise ValueError(
            f'img_size must be a size or (height, width), got {img_size!r}.'
        )
    return max(sides[0] // patch, 1), max(sides[1] // patch, 1)


def sincos_positions(grid: Size, channels: int) -> Tensor:
    """Return (H * W, C) sines and cosines of each patch's column and row."""
    count = math.ceil(channels / 4)
    # The slowest wave is longer than the grid, so no two patches match.
    rates = (4 * max(grid)) ** -(torch.arange(count) / count)
    rows, columns = torch.cartesian_prod(*map(torch.arange, grid)).T
    x, y = columns[:, None] * rates, rows[:, None] * rates
    return torch.cat([x.sin(), x.cos(), y.sin(), y.cos()], 1)[:, :channels]


def resize_positions(
    positions: Tensor, old: Size, new: Size, mode: str
) -> Tensor:
    """Resample (1, P + H * W, C) positions, and keep the P before the grid."""
    if holds_statically(old[0] == new[0]) and holds_statically(
        old[1] == new[1]
    ):
        return positions
    num_prefix = positions.shape[1] - old[0] * old[1]
    grid = positions[:, num_prefix:].mT.unflatten(2, old)
    grid = F.interpolate(grid, new, mode=mode, align_corners=False)
    return torch.cat([positions[:, :num_prefix], grid.flatten(2).mT], dim=1)


def match_prefix(positions: Tensor, own: Tensor) -> Tensor:
    """Drop a class position that a model lacks, or keep the model's own."""
    extra = positions.shape[1] - own.shape[1]
    if extra >= 0:
        return positions[:, extra:]
    return torch.cat([own[:, :-extra].detach().to(positions), positions], 1)


def infer_grid(count: int, own: Size) -> Size:
    """Infer the grid of positions that were saved without ``pos_grid``."""
    side = math.isqrt(count)
    for H, W in (own, (side, side)):
        if count - H * W in (0, 1):
            return H, W
    raise ValueError(
        f'The checkpoint has {count} positions and does not record their '
        f"grid, which is neither square nor this model's {own}. Set "
        'img_size and patch_size to those that it was trained with.'
    )
