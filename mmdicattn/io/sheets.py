"""Thumbnails and heat maps, and contact sheets of them with captions."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from matplotlib import colormaps
from PIL import Image

from .lettering import lettering

_GAP, _LINE = 6, 16
_NAN_GREY = 110  # The colour map has no grey.


class Cell(NamedTuple):
    picture: Image.Image
    title: str
    note: str = ''


class Row(NamedTuple):
    title: str
    cells: list[Cell]


def fit(image: np.ndarray, width: int, height: int) -> Image.Image:
    """Scale an image to fit a box. Enlarged pixels stay sharp."""
    H, W, _ = image.shape
    scale = min(width / W, height / H)
    size = max(round(W * scale), 1), max(round(H * scale), 1)
    how = Image.Resampling.NEAREST if scale > 1 else Image.Resampling.LANCZOS
    return Image.fromarray(image).resize(size, how)


def overlay(base: Image.Image, colours: np.ndarray) -> Image.Image:
    """Blend RGB colours over a greyscale copy of ``base``."""
    top = Image.fromarray(colours).resize(base.size, Image.Resampling.NEAREST)
    return Image.blend(base.convert('L').convert('RGB'), top, 0.75)


def heatmap(base: Image.Image, values: np.ndarray) -> tuple[Image.Image, str]:
    colours, scale = heat_colours(values)
    return overlay(base, colours), scale


def heat_colours(values: np.ndarray) -> tuple[np.ndarray, str]:
    """Return a map's colours, and the range that they span as text."""
    values = values.astype(np.float32)
    known = values[np.isfinite(values)]
    if not known.size:
        return np.full((*values.shape, 3), _NAN_GREY, np.uint8), ''
    # One outlying token would leave all the others black.
    low, high = known.min(), np.quantile(known, 0.99)
    high = high if high > low else known.max()
    # Rounding errors in a flat map are not a pattern.
    levels = (values - low) / max(high - low, 1e-3 * high, 1e-12)
    colours = colormaps['inferno'](levels.clip(0, 1), bytes=True)[..., :3]
    colours[np.isnan(values)] = _NAN_GREY
    digits = 2 if high - low > 0.05 else 4
    return colours, f'{low:.{digits}f} to {high:.{digits}f}'


def draw_sheet(rows: Sequence[Row]) -> Image.Image:
    cells = [cell for row in rows for cell in row.cells]
    width = max(cell.picture.width for cell in cells) + _GAP
    height = max(cell.picture.height for cell in cells) + 2 * _LINE + _GAP
    columns = max(len(row.cells) for row in rows)
    tops = np.cumsum([_GAP] + [height + _LINE * bool(r.title) for r in rows])
    sheet = Image.new('RGB', (columns * width + _GAP, tops[-1]), 'white')

    def write(
        x: int, y: int, text: str, limit: int, weight: str, fill: str = 'black'
    ) -> None:
        if text:
            sheet.paste(fill, (x, y), lettering(text, limit, weight))

    limit = width - _GAP
    for row, top in zip(rows, tops.tolist(), strict=False):
        write(_GAP, top, row.title, sheet.width - _GAP, 'bold')
        top += _LINE * bool(row.title)
        for column, (picture, title, note) in enumerate(row.cells):
            left, below = _GAP + column * width, top + picture.height + 1
            sheet.paste(picture, (left, top))
            write(left, below, title, limit, 'normal')
            write(left, below + _LINE - 1, note, limit, 'normal', '#555')
    return sheet
