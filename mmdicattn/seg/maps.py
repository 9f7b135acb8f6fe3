"""Cheap operations on stacks of class maps.

Bilinear resizing is one matrix product along each axis. So are cropping,
flipping and averaging windows, and any chain of them is still two products.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

CACHED_LOGITS = 2**19  # Logits held at a time: 2 MiB, which stay in the cache.
_GPU_LOGITS = 2**25  # Smaller tiles would spend a GPU's time on launching.


def resize_rows(weights: Tensor, size: int, align_corners: bool) -> Tensor:
    """Resize each row of a matrix, as bilinear resizing does one axis."""
    return F.interpolate(
        weights[None], size, mode='linear', align_corners=align_corners
    )[0]


def resize_matrix(
    source: int, size: int, align_corners: bool, like: Tensor
) -> Tensor:
    """Return the (source, size) matrix that resizes one axis."""
    identity = torch.eye(source, dtype=like.dtype, device=like.device)
    return resize_rows(identity, size, align_corners)


def enlarge(maps: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Take (C, h, w) maps to (C, H, W), by (h, H) and (w, W) matrices."""
    wide = maps @ across
    C, _, W = wide.shape
    out = None
    if wide.is_cpu and wide.dtype == torch.float32 and not wide.requires_grad:
        # NumPy asks for huge pages. Faulting in torch's small ones takes
        # longer than the product does.
        out = torch.from_numpy(np.empty((C, down.shape[1], W), np.float32))
    return torch.bmm(down.T.expand(C, -1, -1), wide, out=out)


def enlarged_labels(maps: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Return the (1, H, W) best classes of ``enlarge``, tile by tile."""
    pixels = (CACHED_LOGITS if maps.is_cpu else _GPU_LOGITS) // len(maps)
    # Tiles four times as wide as high suit ``best_class``.
    height = math.isqrt(pixels) // 2 + 1
    column_blocks = nonzero_blocks(across, 4 * height)
    labels = maps.new_empty(
        1, down.shape[1], across.shape[1], dtype=torch.long
    )
    for near_rows, rows in nonzero_blocks(down, height):
        band = maps[:, near_rows].permute(1, 0, 2).contiguous()  # (h, C, w)
        weights = down[near_rows, rows].T
        for near, columns in column_blocks:
            wide = band[..., near] @ across[near, columns]
            tile = (weights @ wide.flatten(1)).unflatten(1, wide.shape[1:])
            labels[0, rows, columns] = best_class(tile[:, :, None])[1][:, 0, 0]
    return labels


def nonzero_blocks(matrix: Tensor, width: int) -> list[tuple[slice, slice]]:
    """Split a resizing matrix by columns, and find the rows that each uses."""
    blocks, matrix = [], matrix.cpu()
    for start in range(0, matrix.shape[1], width):
        columns = slice(start, start + width)
        used = matrix[:, columns].any(1).nonzero()
        blocks.append((slice(int(used[0]), int(used[-1]) + 1), columns))
    return blocks


def best_class(logits: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``logits.max(1, keepdim=True)`` of a (B, C, H, W) tensor."""
    if not logits.is_cpu:
        return logits.max(1, keepdim=True)
    # On a CPU, max and argmax visit one pixel at a time. Pooling over the
    # classes, with a row's pixels as its channels, is vectorised.
    _, C, H, _ = logits.shape
    peak, index = F.max_pool2d(
        logits.permute(0, 3, 1, 2), (C, 1), return_indices=True
    )
    index = index if H == 1 else index // H
    return peak.permute(0, 2, 3, 1), index.permute(0, 2, 3, 1)
