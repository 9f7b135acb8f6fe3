"""CVAT's XML for images."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from defusedxml import DefusedXmlException, ElementTree

from mmdicattn.io.problems import BadData, LimitExceeded
from mmdicattn.io.reader import Header
from mmdicattn.io.tiles import MAX_PIXELS, Window, shape_of

from .files import (
    ByName,
    Entry,
    Images,
    check_size,
    listed_entry,
    subset_in,
    subset_of_folder,
    until_changed,
)
from .shapes import (
    Drawing,
    Figure,
    as_points,
    bitmap,
    bounds_of,
    class_name,
    coco_polygon,
    corners,
    origin_of,
    parsing,
    pillow_shape,
)

TITLE, WINNER = 'CVAT', 'upper'
_MAX_DEPTH = 32


class _Index(NamedTuple):
    classes: list[str]
    elements: list[Any]
    images: ByName[Any]


def entries(file: Path, name: str, images: Images) -> Iterator[Entry]:
    for element in _index(file).elements:
        subset = subset_in(
            element.get('subset', ''), *reversed(name.split('/'))
        )
        image = images.named(_path(element), file, subset)
        yield Entry(image, file, subset or subset_of_folder(image))


def classes(path: Path) -> list[str]:
    return _index(path).classes


def read(path: Path, image: Header, _: str | None) -> Drawing:
    element, layers = listed_entry(_index(path).images, image.path, path), []
    with parsing(path, f'the size of {image.path.name}'):
        shape = int(element.attrib['height']), int(element.attrib['width'])
    for number, child in enumerate(element, 1):
        where = f'shape {number} ({child.tag}) of {image.path.name}'
        with parsing(path, where):
            if child.tag != 'tag':
                height = int(child.get('z_order', 0))
                layers += [(height, x) for x in _figures(child, where)]
    figures = [figure for _, figure in sorted(layers, key=lambda x: x[0])]
    notes = ['tags of whole images'] * len(element.findall('tag'))
    return Drawing(figures, shape, notes=notes)


@until_changed(64)
def _index(path: Path) -> _Index:
    check_size(path)
    depth = 0
    try:
        events = ElementTree.iterparse(path, ('start', 'end'), forbid_dtd=True)
        for event, _ in events:
            if (depth := depth + (1 if event == 'start' else -1)) > _MAX_DEPTH:
                raise LimitExceeded(
                    f'{path} is nested over {_MAX_DEPTH} levels deep.'
                )
    except DefusedXmlException:
        raise BadData(
            f"{path} declares a DTD or entities, which CVAT's files never do."
        ) from None
    except ElementTree.ParseError as error:
        raise BadData(
            f'{path} is not valid XML: {error}. Export it again.'
        ) from None
    if events.root.find('track') is not None:
        raise BadData(
            f"{path} has a video's tracks. Export it as 'CVAT for images'."
        )
    with parsing(path, 'a label or an image'):
        names = [
            class_name(x.text)
            for x in events.root.iterfind('meta//label/name')
        ]
        elements = events.root.findall('image')
        return _Index(names, elements, ByName((_path(x), x) for x in elements))


def _path(element: Any) -> str:
    """A project's export has a folder for each subset."""
    return f'{element.get("subset", ".")}/{element.attrib["name"]}'


def _figures(element: Any, where: str) -> Iterator[Figure]:
    name = class_name(element.get('label'))
    kind = element.tag
    values = element.attrib
    angle = float(values.get('rotation', 0))
    if kind in ('polygon', 'polyline', 'points'):
        pairs = [x.split(',') for x in values['points'].split(';')]
        if kind == 'polygon':
            yield coco_polygon(name, where, [as_points(pairs, 3)])
        elif kind == 'polyline':
            yield pillow_shape(name, where, 'line', as_points(pairs, 2))
        else:
            for point in as_points(pairs, 1):
                yield pillow_shape(name, where, 'point', point[None])
    elif kind == 'box':
        box = corners(
            *(float(values[x]) for x in ('xtl', 'ytl', 'xbr', 'ybr'))
        )
        yield coco_polygon(name, where, [_rotated(box, angle)], is_box=True)
    elif kind == 'ellipse':
        centre, radii = as_points(
            [values[x] for x in ('cx', 'cy', 'rx', 'ry')], 2
        )
        box = _rotated(
            corners(*centre - abs(radii), *centre + abs(radii)), angle
        )
        fill = partial(_fill_ellipse, centre, abs(radii), angle)
        yield Figure(name, where, bounds_of(box, 2), fill)
    elif kind == 'mask':
        left, top, W, H = (
            int(values[x]) for x in ('left', 'top', 'width', 'height')
        )
        yield bitmap(name, where, left, top, _decode_runs(values['rle'], H, W))
    else:
        raise ValueError('it covers no area')


def _rotated(points: np.ndarray, degrees: float) -> np.ndarray:
    """Turn them clockwise about their centre."""
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    centre = points.mean(0)
    return as_points((points - centre) @ [[cos, sin], [-sin, cos]] + centre, 4)


def _fill_ellipse(
    centre: Any, radii: Any, angle: float, window: Window
) -> np.ndarray:
    canvas = np.zeros(shape_of(window), np.uint8)
    moved = np.rint(centre).astype(int) - origin_of(window)
    axes = np.rint(radii).astype(int).tolist()
    return cv2.ellipse(canvas, moved.tolist(), axes, angle, 0, 360, (1,), -1)


def _decode_runs(text: str, H: int, W: int) -> np.ndarray:
    """The runs go by rows, begin with the background, and may be too long."""
    if not 0 < H * W <= MAX_PIXELS:
        raise ValueError(f'its box is empty, or past {MAX_PIXELS:,} pixels')
    ends = np.cumsum(np.array(text.split(','), np.int64)).clip(max=H * W)
    lengths = np.diff(ends, prepend=0)
    if ends[-1] < H * W or lengths.min() < 0:
        raise ValueError('its runs do not fill its box')
    return (
        (np.arange(len(ends)) % 2)
        .astype(np.uint8)
        .repeat(lengths)
        .reshape(H, W)
    )
