"""Sliding windows over an image, and enlarging their coarse logits cheaply.

Bilinear resizing is one matrix product along each axis. So are cropping,
flipping and averaging windows, and any chain of them is still two products.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from mmdicattn.io.tiles import Context, Window
from mmdicattn.ops.memory import empty
from mmdicattn.ops.modes import is_plain_inference, no_autocast, wide_dtype
from mmdicattn.ops.onednn import matmul

CACHED_LOGITS = 2**19  # Logits held at a time: 2 MiB, which stay in the cache.
_GPU_LOGITS = 2**25  # Smaller tiles would spend a GPU's time on launching.


class Logits(NamedTuple):
    """Coarse (B, K, h, w) logits, and the matrices that enlarge them."""

    maps: Tensor
    down: Tensor  # (h, H)
    across: Tensor  # (w, W)
    align_corners: bool

    def cropped(self, window: Window) -> 'Logits':
        down, across = self.down[:, window[0]], self.across[:, window[1]]
        return self._replace(down=down, across=across)

    def resized(self, shape: Sequence[int]) -> 'Logits':
        return self._replace(
            down=resize_rows(self.down, shape[0], self.align_corners),
            across=resize_rows(self.across, shape[1], self.align_corners),
        )

    def full(self) -> tuple[Tensor, Tensor]:
        """Return the first image's (K, H, W) logits, and their labels."""
        return enlarge(self.maps[0], self.down, self.across)

    def labels(self) -> Tensor:
        """Return its (1, H, W) best classes, without holding those."""
        return enlarged_labels(self.maps[0].detach(), self.down, self.across)


def window_starts(size: int, window: int, stride: int) -> list[int]:
    """Space windows by the stride, with the last against the far edge."""
    return [*range(0, size - window, stride), size - window]


def slide(
    forward: Callable[[Window], Tensor],
    shape: Sequence[int],
    context: Context,
    align_corners: bool,
) -> Logits:
    """Lay the windows' coarse logits side by side, to be averaged later."""
    H, W = sides = [*map(min, shape, context.window or shape)]
    starts = [*map(window_starts, shape, sides, context.stride or shape)]
    rows = [
        torch.cat(
            [forward((slice(y, y + H), slice(x, x + W))) for x in starts[1]], 3
        )
        for y in starts[0]
    ]
    maps = torch.cat(rows, 2)
    maps = maps.to(wide_dtype(maps))
    with no_autocast(maps):
        down, across = (
            _averaging_matrix(maps, *axis, context.blend, align_corners)
            for axis in zip(maps.shape[2:], starts, sides, strict=True)
        )
    return Logits(maps, down, across, align_corners)


def _averaging_matrix(
    like: Tensor,
    side: int,
    starts: list[int],
    window: int,
    blend: bool,
    align_corners: bool,
) -> Tensor:
    """Return the matrix from one axis of the joined windows to the image's."""
    one = resize_matrix(side // len(starts), window, align_corners, like)
    if blend:  # A pixel counts by its distance from the window's edge.
        ramp = torch.arange(window, device=one.device) + 0.5
        one = one * torch.minimum(ramp, ramp.flip(0))
    weights = one.new_zeros(len(starts), len(one), starts[-1] + window)
    for block, start in zip(weights, starts, strict=True):
        block[:, start : start + window] = one
    return weights.flatten(0, 1) / weights.sum((0, 1))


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


def enlarge(
    maps: Tensor, down: Tensor, across: Tensor
) -> tuple[Tensor, Tensor]:
    """Take (C, h, w) maps to (C, H, W), by (h, H) and (w, W) matrices.

    Also return the (1, H, W) best classes.
    """
    if not is_plain_inference(maps):
        out = torch.bmm(down.T.expand(len(maps), -1, -1), maps @ across)
        return out, best_class(out[None].detach())[1][0]
    # A band of rows needs only the few coarse rows around it.
    wide = matmul(maps.transpose(0, 1), across)
    _, C, W = wide.shape
    out = empty(wide, C, down.shape[1], W)
    labels = out.new_empty(1, *out.shape[1:], dtype=torch.int64)
    buffer = wide.new_empty(max(CACHED_LOGITS // (C * W), 1), C * W)
    for near, rows in nonzero_blocks(down, len(buffer)):
        weights = down[near, rows].T
        band = buffer[: len(weights)]
        torch.mm(weights, wide[near].flatten(1), out=band)
        out[:, rows] = band.view(-1, C, W).transpose(0, 1)
        # Label the band now, while it is still in the CPU's cache.
        labels[0, rows] = best_class(band.view(-1, C, 1, W))[1][:, 0, 0]
    return out, labels


def enlarged_labels(maps: Tensor, down: Tensor, across: Tensor) -> Tensor:
    """Return the (1, H, W) best classes of ``enlarge``, tile by tile."""
    pixels = (CACHED_LOGITS if maps.is_cpu else _GPU_LOGITS) // len(maps)
    # Tiles four times as wide as high suit ``best_class``.
    height = math.isqrt(pixels) // 2 + 1
    column_blocks = nonzero_blocks(across, 4 * height)
    # The narrowest type that also holds the ignored label, 255 or 65535.
    dtype = torch.int16 if len(maps) < 256 else torch.int32
    labels = maps.new_empty(1, down.shape[1], across.shape[1], dtype=dtype)
    for near_rows, rows in nonzero_blocks(down, height):
        band = maps[:, near_rows].permute(1, 0, 2).contiguous()  # (h, C, w)
        weights = down[near_rows, rows].T
        contenders = _contenders(band, [near for near, _ in column_blocks])
        for (near, columns), classes in zip(
            column_blocks, contenders, strict=True
        ):
            block = band[..., near]
            if classes is not None:
                if len(classes) == 1:
                    labels[0, rows, columns] = classes
                    continue
                block = block.index_select(1, classes)
            wide = block @ across[near, columns]
            tile = (weights @ wide.flatten(1)).unflatten(1, wide.shape[1:])
            best = best_class(tile[:, :, None])[1][:, 0, 0]
            best = best if classes is None else classes.take(best)
            labels[0, rows, columns] = best
    return labels


def _contenders(band: Tensor, blocks: list[slice]) -> list[Tensor | None]:
    """List the classes that may win in each block of (h, C, w) logits.

    A pixel's logit is a weighted mean of its block's. So a class whose highest
    is below another's lowest wins nowhere. None stands for all classes.
    """
    if not band.is_cpu:  # Choosing would wait for the device.
        return [None] * len(blocks)
    gaps = band - band.amax(1, keepdim=True)  # This tightens the bounds.
    high, low = gaps.amax(0).T.numpy().copy(), gaps.amin(0).T.numpy().copy()
    loses = (high[near].max(0) < low[near].min(0).max() for near in blocks)
    return [
        torch.from_numpy(np.flatnonzero(~x)) if x.any() else None
        for x in loses
    ]


def nonzero_blocks(matrix: Tensor, width: int) -> list[tuple[slice, slice]]:
    """Split a resizing matrix by columns, and find the rows that each uses."""
    blocks, is_used = [], matrix.cpu().numpy() != 0
    for start in range(0, matrix.shape[1], width):
        columns = slice(start, start + width)
        used = np.flatnonzero(is_used[:, columns].any(1))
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
