"""Cutting an image into overlapping tiles, and into chunks to read it by."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import pairwise, product
from typing import Any, NamedTuple

import numpy as np

from mmdicattn.validation import check_counts, is_finite

from .problems import LimitExceeded

Shape = tuple[int, int]
Window = tuple[slice, slice]  # Rows and columns, each with a start and a stop.

MEMORY = 512  # The MiB that a tile may take by default.
MAX_PIXELS = 2**28  # That are held at once.
MAX_SCALE = 16
GRID = 32  # The pyramid's last stride.
# Labels, truth and the metric's copies of them, for each pixel of the file.
_LABEL_BYTES = 40


class Tile(NamedTuple):
    window: Window  # What the model sees.
    core: Window  # What it labels. The cores cover the image once.

    @property
    def inner(self) -> Window:
        """The core, counted from the window's corner."""
        rows, columns = (
            slice(core.start - seen.start, core.stop - seen.start)
            for seen, core in zip(*self, strict=True)
        )
        return rows, columns


class Context(NamedTuple):
    """How much of an image a segmenter sees at once, as (height, width).

    Attributes:
        window: That of a sliding window. Without it, there is one pass.
        stride: The distance between two windows.
        blend: Whether overlapping windows fade into each other, and so leave
            no seam. Otherwise they count equally, as in mmseg.
        box: In one pass, what a pyramid's tokens attend to around them.
    """

    window: Any = None
    stride: Any = None
    blend: bool = False
    box: Any = None

    @classmethod
    def of(cls, test_cfg: Mapping[str, Any]) -> 'Context':
        if test_cfg.get('mode') != 'slide':
            return cls(box=test_cfg.get('box'))
        blend = test_cfg.get('blend', False)
        return cls(test_cfg['crop_size'], test_cfg['stride'], blend)

    def test_cfg(self) -> dict[str, Any]:
        """The inverse of :meth:`of`."""
        if not self.window:
            return dict(mode='whole', box=self.box)
        sizes = dict(crop_size=self.window, stride=self.stride)
        return dict(mode='slide', **sizes, blend=self.blend)


class Axis(NamedTuple):
    """The lengths along one side of a tile, in pixels of the scaled image."""

    step: int  # Tiles start at multiples of this.
    before: int  # The overlaps with the previous tile and with the next.
    after: int
    crop: int  # A core is not cut shorter than this.


@dataclass(frozen=True)
class Tiling:
    """Tiles of at most about ``side`` pixels, once scaled by ``scale``."""

    scale: float
    side: int
    axes: tuple[Axis, ...]

    @classmethod
    def plan(
        cls,
        context: Context,
        scale: float,
        memory: int,
        bands: int,
        model_bytes: float,
    ) -> 'Tiling':
        """Choose the largest tile within ``memory`` MiB.

        ``model_bytes`` is what the model takes for each pixel that it sees.
        """
        check_scale(scale)
        check_counts(memory=memory)
        # The bands are copied as they are cast, normalised and padded.
        seen = model_bytes + 16 * bands
        stored = (_LABEL_BYTES + 8 * bands) / scale**2
        side = math.isqrt(int(memory * 2**20 / (seen + stored)))
        if context.window:
            axes = map(_sliding_axis, context.window, context.stride)
        else:
            axes = map(_one_pass_axis, context.box)
        return cls(scale, side, tuple(axes))

    def tiles(self, shape: Shape) -> list[Tile]:
        down, across = map(self._spans, shape, self.axes)
        H, W = (
            max(x.stop - x.start for x, _ in side) for side in (down, across)
        )
        if H * W > MAX_PIXELS:
            raise LimitExceeded(
                f'At scale {self.scale:g}, one tile of a {shape[1]}x'
                f'{shape[0]} image would cover {W}x{H}, past the limit of '
                f'{MAX_PIXELS:,} pixels. Lower --memory, or shrink the file '
                'first, as gdal_translate -outsize does, and raise --scale.'
            )
        return [
            Tile((rows, columns), (core_rows, core_columns))
            for rows, core_rows in down
            for columns, core_columns in across
        ]

    def _spans(self, size: int, axis: Axis) -> list[tuple[slice, slice]]:
        """Return each tile's window and core along one axis of the file."""
        (step, before, after, crop), length = axis, round(size * self.scale)
        core = max((self.side - before - after) // step * step, crop, step)
        count = 1 if length <= self.side else math.ceil(length / core)
        cuts = {round(i * length / count / step) * step for i in range(count)}
        # mmseg's last window lies against the far edge, in the last core.
        cuts = {x for x in cuts if x <= length - after - step} | {0}

        def in_file(start: float, stop: float) -> slice:
            ends = (min(max(x / self.scale, 0), size) for x in (start, stop))
            return slice(*map(round, ends))

        return [
            (in_file(start - before, stop + after), in_file(start, stop))
            for start, stop in pairwise([*sorted(cuts), math.inf])
        ]


def _sliding_axis(window: int, stride: int) -> Axis:
    """A tile holds all the windows that cover its core, so it has no seam."""
    before = (math.ceil(window / stride) - 1) * stride
    return Axis(stride, before, max(window - stride, 0), window)


def _one_pass_axis(box: int) -> Axis:
    """The overlap covers half a box, and most of what convolutions reach."""
    margin = max(math.ceil(box / 2 / GRID), 4) * GRID
    return Axis(GRID, margin, margin, box)


def check_scale(scale: Any) -> None:
    if not (is_finite(scale) and 1 / MAX_SCALE**2 <= scale <= MAX_SCALE):
        raise ValueError(
            f'scale must be from 1/{MAX_SCALE**2} to {MAX_SCALE}, such as 1 '
            f'for full resolution or 0.5 for half, got {scale!r}.'
        )


def as_text(shape: Shape) -> str:
    """Write a size as messages give it, with the width first."""
    return f'{shape[1]}x{shape[0]}'


def whole(shape: Shape) -> Window:
    return slice(0, shape[0]), slice(0, shape[1])


def shape_of(window: Window) -> Shape:
    rows, columns = window
    return rows.stop - rows.start, columns.stop - columns.start


def chunks(shape: Shape, bands: int = 1, square: bool = False) -> list[Window]:
    """Cover an image with strips, or squares, of a few million values."""
    pixels = 2**24 // max(bands, 4)
    width = max(math.isqrt(pixels) // 256, 1) * 256 if square else shape[1]
    height = width if square else max(pixels // width, 1)

    def spans(size: int, length: int) -> Iterator[slice]:
        return (slice(*x) for x in pairwise([*range(0, size, length), size]))

    return list(product(spans(shape[0], height), spans(shape[1], width)))


class Overview:
    """Every n-th pixel of an image that comes in parts."""

    def __init__(self, shape: Shape, max_side: int) -> None:
        self.step = math.ceil(max(shape) / max_side)
        self.pixels: Any = None
        self._shape = shape_of(self._shrunk(whole(shape)))

    def sample(self, window: Window, part: np.ndarray) -> np.ndarray:
        top, left = (-x.start % self.step for x in window)
        return part[top :: self.step, left :: self.step]

    def paste(self, window: Window, sample: np.ndarray) -> None:
        if self.pixels is None:
            shape = self._shape + sample.shape[2:]
            self.pixels = np.zeros(shape, sample.dtype)
        self.pixels[self._shrunk(window)] = sample

    def add(self, window: Window, part: np.ndarray) -> None:
        self.paste(window, self.sample(window, part))

    def _shrunk(self, window: Window) -> Window:
        rows, columns = (
            slice(-(-x.start // self.step), -(-x.stop // self.step))
            for x in window
        )
        return rows, columns
