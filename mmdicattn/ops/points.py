"""Sampling and grouping for batches of (B, N, 3) clouds, on any device.

Nothing is random, and short of ties nothing depends on the points' order.
"""

import torch
from torch import Tensor

from .modes import never_compiled, widen

# Distances held at a time: on a CPU what stays in the cache, else 256 MiB.
_CPU_TABLE, _GPU_TABLE = 2**19, 2**26


def _planes(points: Tensor) -> Tensor:
    """(3, B, N), so that each sum over the axes reads whole rows."""
    return widen(points.detach()).permute(2, 0, 1).contiguous()


def _squared_distances(left: Tensor, right: Tensor) -> Tensor:
    """From (3, B, M) to (3, B, N), as (B, M, N).

    A matrix product would round by the precision and the batch size, and
    so choose other neighbours.
    """
    total = (left[0, ..., None] - right[0, :, None]).square_()
    for axis in 1, 2:
        total += (left[axis, ..., None] - right[axis, :, None]).square_()
    return total


def _fits_a_table(planes: Tensor) -> bool:
    """A GPU waits on launches, and looking a row up takes only one."""
    _, B, N = planes.shape
    return not planes.is_cpu and B * N * N <= _GPU_TABLE


@never_compiled
def farthest_points(points: Tensor, count: int) -> Tensor:
    """Return (B, count) indices, each farthest from all those before it.

    The first is farthest from the middle of the bounding box. Sampling the
    result again would give its own first points, so callers slice it.
    """
    planes = _planes(points)
    B, N = planes.shape[1:]
    table = _fits_a_table(planes) and _squared_distances(planes, planes)
    middle = (planes.amin(2, True) + planes.amax(2, True)) / 2
    chosen = [_squared_distances(middle, planes).argmax(2, True)]  # (B, 1, 1)
    gaps = planes.new_full((B, 1, N), torch.inf)
    for _ in range(count - 1):
        if isinstance(table, Tensor):
            row = table.gather(1, chosen[-1].expand(B, 1, N))
        else:
            newest = planes.gather(2, chosen[-1][..., 0].expand(3, B, 1))
            row = (planes - newest).square_().sum(0)[:, None]
        chosen.append(gaps.clamp_max_(row).max(2, True).indices)
    return torch.cat(chosen, 1)[..., 0]


@never_compiled
def nearest_points(
    centres: Tensor, points: Tensor, count: int, radius: float | None = None
) -> Tensor:
    """Return each centre's (B, M, count) nearest points, nearest first.

    The nearest stands in for any that lies beyond ``radius``.
    """
    planes = _planes(points)
    room = _CPU_TABLE if points.is_cpu else _GPU_TABLE
    found = []
    for part in _planes(centres).split(max(room // planes[0].numel(), 1), 2):
        squares, index = _squared_distances(part, planes).topk(count, 2, False)
        if radius is not None:
            index = index.where(squares <= radius**2, index[..., :1])
        found.append(index)
    return torch.cat(found, 1)


def pick(x: Tensor, index: Tensor) -> Tensor:
    """Index (B, N, C) by (B, ...), which gives (B, ..., C)."""
    B, N, C = x.shape
    starts = torch.arange(B, device=x.device)[:, None] * N
    rows = (index.flatten(1) + starts).flatten()
    return x.flatten(0, 1).index_select(0, rows).view(*index.shape, C)
