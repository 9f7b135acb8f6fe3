"""labelme's JSON: one file for each image."""

import base64
import math
from collections.abc import Iterator
from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmdicattn.io.reader import Header

from .files import Entry, Images, read_json, subset_of_folder
from .shapes import (
    Drawing,
    Figure,
    as_points,
    bitmap,
    class_name,
    parsing,
    pillow_shape,
)

TITLE, WINNER = 'labelme', 'later'
# Each type's rasteriser, and its fewest and most points.
_TYPES: dict[str, Any] = dict(
    circle=('ellipse', 2, 2),
    line=('line', 2, 2),
    linestrip=('line', 2, math.inf),
    mask=('mask', 2, 2),
    oriented_rectangle=('polygon', 4, 4),
    point=('point', 1, 1),
    polygon=('polygon', 3, math.inf),
    rectangle=('rectangle', 2, 4),
)


def entries(file: Path, name: str, images: Images) -> Iterator[Entry]:
    # A renamed pair still has its old name inside.
    if len(found := images.closest(str(file.absolute().with_suffix('')))) != 1:
        with parsing(file, 'the image'):
            listed = str(read_json(file)['imagePath'])
        found = [images.named(listed, file, subset_of_folder(name))]
    yield Entry(found[0], file, subset_of_folder(found[0]))


def classes(path: Path) -> list[str]:
    return []


def read(path: Path, image: Header, _: str | None) -> Drawing:
    content, figures = read_json(path), []
    with parsing(path, 'the list of shapes'):
        shapes, sides = [*content['shapes']], ['imageHeight', 'imageWidth']
        size: Any = all(map(content.get, sides)) and tuple(
            int(content[x]) for x in sides
        )
    for number, shape in enumerate(shapes, 1):
        with parsing(path, where := f'shape {number}'):
            figures.append(_figure(class_name(shape['label']), where, shape))
    return Drawing(figures, size or None)


def _figure(name: str, where: str, shape: Any) -> Figure:
    if (given := shape.get('shape_type') or 'polygon') not in _TYPES:
        raise ValueError(f'its type, {given!r}, covers no area')
    kind, *counts = _TYPES[given]
    points = as_points(shape['points'], *counts)
    if kind == 'mask':
        data = BytesIO(base64.b64decode(shape['mask']))
        left, top = map(int, points[0])
        pixels = np.array(Image.open(data, formats=['PNG']).convert('L'))
        return bitmap(name, where, left, top, pixels)
    if kind == 'ellipse':  # Its centre, and a point on its rim.
        points = points[0] + math.dist(*points) * np.array([[-1], [1]])
    elif kind == 'rectangle':
        points = np.sort(points, 0)[[0, -1]]
    return pillow_shape(name, where, kind, points)
