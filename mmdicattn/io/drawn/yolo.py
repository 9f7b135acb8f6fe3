"""YOLO's segmentation labels: a text file for each image, and a data.yaml."""

import os
from collections.abc import Iterator
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from mmdicattn.io.folders import SPLITS
from mmdicattn.io.problems import BadData
from mmdicattn.io.reader import Header
from mmdicattn.io.text import read_lines
from mmdicattn.io.tiles import Window, shape_of

from .files import Entry, Images, check_size, subset_of_folder, until_changed
from .shapes import (
    Drawing,
    Figure,
    area_of,
    as_points,
    bounds_of,
    class_name,
    corners,
    origin_of,
    parsing,
    smaller_last,
)

TITLE, WINNER = 'YOLO', 'smaller'
_MAX_YAML_BYTES = 2**20


def all_entries(
    labels: Path, files: list[str], images: Images
) -> Iterator[Entry]:
    """An image without a file is all background, if its folder has labels."""
    known, paths = {labels / name for name in files}, {}
    folders = {path.parent for path in known}
    for name in images.names:
        beside = (labels / name).with_suffix('.txt')
        paths[name] = (
            beside if beside.parent in folders else _label_path(labels, name)
        )
    if orphans := known - {*paths.values()}:
        raise BadData(
            f'{min(orphans)} has labels for an image that is not in '
            f'{images.root}. Add the image, or remove its labels.'
        )
    subsets = _subsets(_find_names(labels / files[0]), images)
    for name, path in paths.items():
        subset = subsets.get(name) or subset_of_folder(name)
        if path.parent in folders and (subset or not subsets):
            yield Entry(name, path, subset)


def classes(path: Path) -> list[str]:
    return [*_names(path).values()]


def read(path: Path, image: Header, _: str | None) -> Drawing:
    if not path.exists():
        return Drawing([], notes=['images without a file of labels'])
    check_size(path)
    names, figures = _names(path), []
    for number, line in read_lines(path):
        with parsing(path, where := f'line {number}'):
            label, *values = line.split()
            if (
                key := str(int(label.removesuffix('.0')))
            ) not in names and names:
                raise ValueError(f'its class {key} has no name')
            fractions = as_points(values, 2)
            if abs(fractions - 0.5).max() > 0.6:
                raise ValueError(
                    'its coordinates are not fractions of the image'
                )
            if is_box := len(fractions) == 2:
                centre, size = fractions
                fractions = corners(*centre - size / 2, *centre + size / 2)
            points = (fractions * image.shape[::-1]).astype(np.int32)
            fill, area = partial(_fill, points), area_of(points.astype(float))
            name = names.get(key, key)
            figures.append(
                Figure(name, where, bounds_of(points), fill, area, is_box)
            )
    return Drawing(smaller_last(figures))


def _fill(points: np.ndarray, window: Window) -> np.ndarray:
    canvas = np.zeros(shape_of(window), np.uint8)
    return cv2.fillPoly(
        canvas, [points - np.array(origin_of(window), 'i4')], (1,)
    )


def _label_path(labels: Path, name: str) -> Path:
    """The last folder that is named images has its twin named labels."""
    before, found, after = f'/{name}'.rpartition('/images/')
    twin = f'{before}/labels/{after}' if found else after
    return (labels / twin.lstrip('/')).with_suffix('.txt')


def _names(path: Path) -> dict[str, str]:
    file = _find_names(path)
    return _read_names(file) if file else {}


def _find_names(path: Path) -> Path | None:
    """Find data.yaml, or else a classes.txt, in a folder above the labels."""
    folders = path.absolute().parents[:3]
    states = tuple(x.stat().st_mtime_ns for x in folders if x.exists())
    return _search(folders, states)


@lru_cache(16)
def _search(folders: tuple[Path, ...], _: object) -> Path | None:
    for folder in folders:
        files = sorted(folder.glob('*.y*ml'), key=lambda x: x.stem != 'data')
        for file in *filter(_has_names, files), folder / 'classes.txt':
            if file.is_file():
                return file
    return None


def _has_names(path: Path) -> bool:
    check_size(path, _MAX_YAML_BYTES)
    return any(line.startswith('names') for _, line in read_lines(path))


@until_changed(4)
def _read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except (RecursionError, yaml.YAMLError) as error:
        cause = ' '.join(str(error).split())[:200]
        raise BadData(f'{path} is not valid YAML: {cause}') from None


@until_changed(4)
def _read_names(path: Path) -> dict[str, str]:
    with parsing(path, 'the list of names'):
        if path.suffix == '.txt':
            names = [line for _, line in read_lines(path)]
        else:
            names = _read_yaml(path)['names']
            if 'kpt_shape' in _read_yaml(path):
                raise BadData(f'{path} is of keypoints, and not of outlines.')
        items = names.items() if isinstance(names, dict) else enumerate(names)
        return {str(key): class_name(name) for key, name in sorted(items)}


def _subsets(file: Path | None, images: Images) -> dict[str, str]:
    """Return the split of each image in data.yaml's folders and lists."""
    if not file or file.suffix == '.txt':
        return {}
    absolute = {os.path.abspath(images.root / x): x for x in images.names}
    found: dict[str, str] = {}
    for subset in SPLITS:
        given = _read_yaml(file).get(subset)
        for place in given if isinstance(given, list) else [given]:
            if not isinstance(place, str):
                continue
            # Roboflow's paths begin with a ../ too many.
            path = os.path.abspath(file.parent / place.removeprefix('../'))
            names = [
                x
                for key, x in absolute.items()
                if key.startswith(path + os.sep)
            ]
            if path.endswith('.txt') and os.path.isfile(path):
                lines = read_lines(Path(path))
                names = [x for _, line in lines for x in images.closest(line)]
            found = dict.fromkeys(names, subset) | found
    return found if 'train' in found.values() else {}
