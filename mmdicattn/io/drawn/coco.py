"""COCO's JSON: polygons and run lengths, for many images in one file."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmdicattn.io.problems import BadData
from mmdicattn.io.reader import Header
from mmdicattn.io.tiles import MAX_PIXELS, Shape, Window

from .files import (
    ByName,
    Entry,
    Images,
    listed_entry,
    read_json,
    subset_in,
    subset_of_folder,
    until_changed,
)
from .shapes import (
    Drawing,
    Figure,
    as_points,
    class_name,
    coco_polygon,
    corners,
    parsing,
    smaller_last,
)

TITLE, WINNER = 'COCO', 'smaller'


class _Index(NamedTuple):
    classes: dict[Any, str]
    names: list[str]
    images: ByName[Any]


def entries(file: Path, name: str, images: Images) -> Iterator[Entry]:
    subset = subset_in(*reversed(name.split('/')))
    for listed in _index(file).names:
        image = images.named(listed, file, subset)
        yield Entry(image, file, subset or subset_of_folder(image))


def classes(path: Path) -> list[str]:
    return [*_index(path).classes.values()]


def read(path: Path, image: Header, _: str | None) -> Drawing:
    index, figures = _index(path), []
    record = listed_entry(index.images, image.path, path)
    with parsing(path, f'the size of {image.path.name}'):
        shape = int(record['height']), int(record['width'])
    for number, annotation in record['annotations']:
        where = (
            f'annotation {annotation.get("id", number)} of {image.path.name}'
        )
        with parsing(path, where):
            if (name := index.classes.get(annotation['category_id'])) is None:
                raise ValueError('its category is not listed')
            figures.append(_figure(name, where, annotation, shape))
    return Drawing(smaller_last(figures), shape, is_upright=False)


@until_changed(64)
def _index(path: Path) -> _Index:
    content = read_json(path)
    with parsing(path, 'a category'):
        names = {x['id']: class_name(x['name']) for x in content['categories']}
    with parsing(path, 'an image'):
        records: Any = {
            x['id']: dict(x, annotations=[]) for x in content['images']
        }
        files = [str(x['file_name']) for x in records.values()]
    if len(records) < len(content['images']):
        raise BadData(f'In {path}, two images have one id. Export it again.')
    with parsing(path, 'an annotation'):
        for number, annotation in enumerate(content['annotations']):
            if (record := records.get(annotation['image_id'])) is None:
                raise BadData(
                    f'In {path}, annotation {annotation.get("id", number)} is '
                    'of an image that is not listed. Correct or remove it.'
                )
            record['annotations'].append((number, annotation))
    return _Index(
        names, files, ByName(zip(files, records.values(), strict=True))
    )


def _figure(name: str, where: str, annotation: Any, shape: Shape) -> Figure:
    from pycocotools import mask

    if not (outline := annotation.get('segmentation')):
        left, top, W, H = map(float, annotation['bbox'])
        box = corners(left, top, left + W, top + H)
        return coco_polygon(name, where, [box], is_box=True)
    if isinstance(outline, list):
        parts = outline if isinstance(outline[0], list) else [outline]
        return coco_polygon(name, where, [as_points(x, 3) for x in parts])
    if tuple(outline['size']) != shape or shape[0] * shape[1] > MAX_PIXELS:
        raise ValueError(
            f"its size is not the image's, or is past {MAX_PIXELS:,} pixels"
        )
    if isinstance(counts := outline['counts'], list):
        if min(counts) < 0 or sum(counts) != shape[0] * shape[1]:
            raise ValueError('its runs do not fill the image')
        outline = mask.frPyObjects(outline, *shape)
    # pycocotools would leave the pixels after too few runs unwritten.
    elif mask.encode(mask.decode(outline))['counts'].decode() != counts:
        raise ValueError('its runs do not fill the image')
    left, top, W, H = mask.toBbox(outline).tolist()
    bounds, area = (left, top, left + W, top + H), float(mask.area(outline))
    return Figure(name, where, bounds, partial(_fill_runs, outline), area)


def _fill_runs(runs: Any, window: Window) -> np.ndarray:
    from pycocotools import mask

    return mask.decode(runs)[window]
