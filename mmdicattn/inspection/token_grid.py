"""Locating each sliding window's tokens in the image, and stitching them."""

import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmdicattn.inference.logits import window_starts

from .recording import Mixer


class Axis(NamedTuple):
    """The rows, or the columns, of tokens in an image of ``size`` pixels."""

    centres: Tensor
    stride: float
    size: int

    def nearest_tokens(self, count: int) -> Tensor:
        """Return each pixel's token, with the axis resized to ``count``."""
        pixels = (torch.arange(count) + 0.5) * self.size / count
        borders = (self.centres[1:] + self.centres[:-1]) / 2
        return torch.bucketize(pixels, borders)

    def centre_pixels(self, count: int) -> Tensor:
        """Return each token's pixel, with the axis resized to ``count``."""
        return (self.centres * count / self.size).long().clamp(max=count - 1)


class Span(NamedTuple):
    """A sliding window along one axis, in pixels.

    Neighbours split their overlap evenly, so that each position counts once.
    This window's share runs from ``keep_from`` to ``keep_to``.
    """

    pixels: slice
    keep_from: float
    keep_to: float

    def token_axis(self, count: int, patch: int, size: int) -> Axis:
        """Locate the window's ``count`` tokens in an image of ``size``."""
        length = self.pixels.stop - self.pixels.start
        stride = length / count
        # Padding makes the grid overhang the window, so prefer the patch size
        # times a power of two where that gives the same number of tokens.
        likely = patch * 2 ** max(round(math.log2(stride / patch)), 0)
        if abs(length / likely - count) < 1:
            stride = likely
        centres = self.pixels.start + (torch.arange(count) + 0.5) * stride
        return Axis(centres, stride, size)

    def keeps(self, axis: Axis) -> Tensor:
        """Mask the tokens in this window's share that overlap the image."""
        centres = axis.centres
        inside = centres - axis.stride / 2 < axis.size
        return inside & (self.keep_from <= centres) & (centres < self.keep_to)


class TokenGrid(NamedTuple):
    """A mixer's named (H, W, ...) values, on one window or on an image."""

    mixer: Mixer
    y: Axis
    x: Axis
    values: dict[str, Tensor]

    def select(self, rows: Tensor, columns: Tensor) -> 'TokenGrid':
        return TokenGrid(
            self.mixer,
            self.y._replace(centres=self.y.centres[rows]),
            self.x._replace(centres=self.x.centres[columns]),
            {k: v.cpu()[rows][:, columns] for k, v in self.values.items()},
        )

    def resample(self, values: Tensor, height: int, width: int) -> Tensor:
        """Give each pixel of the resized image its nearest token's values."""
        rows = self.y.nearest_tokens(height)
        return values[rows[:, None], self.x.nearest_tokens(width)]


def sliding_windows(model: Any, size: Sequence[int]) -> list[list[Span]]:
    """Return the spans along y and x, as mmseg's ``slide`` places them."""
    cfg = getattr(model, 'test_cfg', None) or {}
    if cfg.get('mode') != 'slide':
        return list(map(_spans, size, size, size))
    return list(map(_spans, size, cfg['crop_size'], cfg['stride']))


def _spans(size: int, window: int, stride: int) -> list[Span]:
    window = min(window, size)
    starts = window_starts(size, window, stride)
    seams = [(a + window + b) / 2 for a, b in pairwise(starts)]
    shares = pairwise([0, *seams, math.inf])
    return [
        Span(slice(start, start + window), *share)
        for start, share in zip(starts, shares, strict=True)
    ]


def patch_size(model: nn.Module) -> int:
    """Return the stride of the model's patch embedding, or 1 without one."""
    stems: Any = (getattr(m, 'patch_embed', None) for m in model.modules())
    stem = next(filter(None, stems), nn.Identity())
    convs = (m for m in stem.modules() if isinstance(m, nn.Conv2d))
    return math.prod(conv.stride[0] for conv in convs)


def stitch(windows: list[list[TokenGrid]], dim: int) -> list[TokenGrid]:
    """Concatenate each mixer's grids along y (``dim=0``) or x (``dim=1``)."""
    stitched = []
    for grids in zip(*windows, strict=True):
        mixer, *axes, keys = grids[0]
        centres = torch.cat([(g.y, g.x)[dim].centres for g in grids])
        axes[dim] = axes[dim]._replace(centres=centres)
        values = {
            k: torch.cat([g.values[k] for g in grids], dim) for k in keys
        }
        stitched.append(TokenGrid(mixer, axes[0], axes[1], values))
    return stitched
