"""A drawn shape, and the libraries' rasterisers that fill it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from mmdicattn.io.folders import canonical
from mmdicattn.io.masks import BACKGROUND
from mmdicattn.io.problems import BadData
from mmdicattn.io.tiles import Shape, Window, shape_of, whole

MAX_CANVAS = 2**24  # The pixels of a shape that are filled at once.
_MAX_UNMOVED = 2**21  # Past these pixels, a canvas costs more than its shape.
_LINE_WIDTH, _POINT_RADIUS = 10, 5  # As in labelme.


class Figure(NamedTuple):
    """One shape on an image."""

    name: str  # Of its class.
    where: str  # How a message finds it in its file.
    bounds: Sequence[float]  # Left, top, right and bottom.
    fill: Callable[[Window], np.ndarray]  # Gives its mask within a window.
    area: float = 0
    is_box: bool = False


class Drawing(NamedTuple):
    """An image's shapes. Where they overlap, the later one wins."""

    figures: list[Figure]
    shape: Shape | None = None  # The size that they were drawn on, if stated.
    # Whether the format says that they follow a rotated photo as shown.
    is_upright: bool = True
    # Whether a shape may reach far beyond the image, as on a map.
    is_map: bool = False
    notes: Sequence[str] = ()  # One for each entry that is no shape.


@contextmanager
def parsing(path: Path, where: str) -> Iterator[None]:
    """Raise any malformed value as BadData that names its place."""
    try:
        yield
    except BadData:
        raise
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        OSError,
        TypeError,
        ValueError,
    ) as error:
        cause = f'it lacks {error}' if isinstance(error, KeyError) else error
        text = str(cause).rstrip('.')[:200]
        raise BadData(
            f'In {path}, {where} cannot be read: {text}. Correct or remove it.'
        ) from error


def class_name(value: Any) -> str:
    if not isinstance(value, str | int | float) or not str(value).strip():
        raise ValueError('it has no class')
    name = canonical(' '.join(str(value).split()))
    return BACKGROUND if name == '_background_' else name


def as_points(values: Any, fewest: int, most: float = np.inf) -> np.ndarray:
    """Return (N, 2) coordinates, from pairs or from a flat list."""
    points = np.array(values, float)
    if points.size % 2 or not np.isfinite(points).all():
        raise ValueError('its coordinates are not pairs of numbers')
    if not fewest <= len(points := points.reshape(-1, 2)) <= most:
        wanted = fewest if fewest == most else f'at least {fewest}'
        raise ValueError(f'it has {len(points)} points, and needs {wanted}')
    return points


def bounds_of(points: np.ndarray, margin: float = 0) -> list[float]:
    left, top = points.min(0).tolist()
    right, bottom = points.max(0).tolist()
    return [left - margin, top - margin, right + margin, bottom + margin]


def area_of(points: np.ndarray) -> float:
    x, y = points.T
    before_x, before_y = points[np.arange(-1, len(points) - 1)].T
    return abs(float(x @ before_y - y @ before_x)) / 2


def corners(
    left: float, top: float, right: float, bottom: float
) -> np.ndarray:
    return as_points([left, top, right, top, right, bottom, left, bottom], 4)


def origin_of(window: Window) -> tuple[int, int]:
    return window[1].start, window[0].start


def smaller_last(figures: list[Figure]) -> list[Figure]:
    return sorted(figures, key=lambda figure: -figure.area)


def coco_polygon(
    name: str, where: str, parts: list[np.ndarray], is_box: bool = False
) -> Figure:
    """The union of the parts, by the pixel centres that pycocotools tests."""
    bounds, area = bounds_of(np.concatenate(parts)), sum(map(area_of, parts))
    return Figure(
        name, where, bounds, partial(_fill_coco, parts), area, is_box
    )


def _fill_coco(parts: list[np.ndarray], window: Window) -> np.ndarray:
    from pycocotools import mask

    canvas, inner = _canvas_for(window)
    moved = [(points - origin_of(canvas)).ravel().tolist() for points in parts]
    runs = mask.merge(mask.frPyObjects(moved, *shape_of(canvas)))
    return mask.decode(runs)[inner]


def _canvas_for(window: Window) -> tuple[Window, Window]:
    """Return the window to draw in, and the part of it that is wanted.

    An edge is rounded by where it lies, so only a far shape is moved.
    """
    rows, columns = window
    if rows.stop * columns.stop <= _MAX_UNMOVED:
        return whole((rows.stop, columns.stop)), window
    return window, whole(shape_of(window))


def pillow_shape(
    name: str, where: str, kind: str, points: np.ndarray
) -> Figure:
    """A polygon, rectangle, ellipse, line or point, with its outline."""
    if kind == 'point':
        kind, points = 'ellipse', points + [[-_POINT_RADIUS], [_POINT_RADIUS]]
    bounds = bounds_of(points, _LINE_WIDTH * (kind == 'line'))
    fill = partial(_fill_pillow, kind, points)
    return Figure(name, where, bounds, fill, is_box=kind == 'rectangle')


def _fill_pillow(kind: str, points: np.ndarray, window: Window) -> np.ndarray:
    canvas, (rows, columns) = _canvas_for(window)
    image = Image.new('L', shape_of(canvas)[::-1])
    style = dict(width=_LINE_WIDTH) if kind == 'line' else dict(outline=1)
    xy = (points - origin_of(canvas)).ravel().tolist()
    getattr(ImageDraw.Draw(image), kind)(xy, fill=1, **style)
    return np.asarray(image.crop((columns.start, rows.start, *image.size)))


def bitmap(
    name: str, where: str, left: int, top: int, pixels: np.ndarray
) -> Figure:
    """A mask that is stored within its own box."""
    H, W = pixels.shape
    bounds = left, top, left + W, top + H
    return Figure(
        name, where, bounds, partial(_fill_bitmap, left, top, pixels)
    )


def _fill_bitmap(
    left: int, top: int, pixels: np.ndarray, window: Window
) -> np.ndarray:
    rows, columns = window
    box = (
        columns.start - left,
        rows.start - top,
        columns.stop - left,
        rows.stop - top,
    )
    return np.asarray(Image.fromarray(pixels).crop(box))  # It pads with zeros.
