"""GeoJSON: over georeferenced rasters, or in QuPath's pixel coordinates."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmdicattn.io.problems import BadData, abbreviate
from mmdicattn.io.reader import Header, gdal, open_image
from mmdicattn.io.tiles import Window, shape_of

from .files import Entry, Images, read_json, subset_of_folder, until_changed
from .shapes import (
    Drawing,
    Figure,
    as_points,
    bounds_of,
    class_name,
    origin_of,
    parsing,
)

TITLE, WINNER = 'GeoJSON', 'later'
ONE_CLASS = 'object'
_CLASS_KEYS = 'classification', 'class', 'label', 'class_name', 'category'
_QUPATH_KEYS = {'objectType', 'object_type'}
_LONGITUDES = 'EPSG:4326'


class _Layer(NamedTuple):
    features: dict[int, Any]  # Those with a geometry, by their number.
    bounds: np.ndarray
    crs: Any
    is_qupath: bool
    num_empty: int


def all_entries(
    labels: Path, files: list[str], images: Images
) -> Iterator[Entry]:
    """A lone file in map coordinates serves all rasters."""
    for name in files:
        file = labels / name
        stem = str(file.absolute().with_suffix(''))
        if images.closest(stem):
            served = [images.named(stem, file)]
        elif not files[1:] and (not images.names[1:] or _is_map(file, images)):
            served = images.names
        else:
            raise BadData(
                f'The image of {file} is not in {images.root}. Name each file '
                'after its image, or merge them into one in map coordinates.'
            )
        yield from (Entry(x, file, subset_of_folder(x)) for x in served)


def _is_map(path: Path, images: Images) -> bool:
    place = open_image(images.root / images.names[0]).header.place
    return bool(place) and not _layer(path).is_qupath


def classes(path: Path) -> list[str]:
    return []


def read(path: Path, image: Header, class_property: str | None) -> Drawing:
    from rasterio import Affine

    layer, place = _layer(path), image.place or {}
    if is_map := 'transform' in place and not layer.is_qupath:
        layer = _layer_in(path, str(place['crs'] or ''))
        to_map = place['transform']
    else:
        to_map = Affine.identity()
        _check_pixel_coordinates(path, layer, image)
    xs, ys = ~to_map * (
        layer.bounds[:, [0, 2, 0, 2]],
        layer.bounds[:, [1, 1, 3, 3]],
    )
    bounds = np.stack([xs.min(1), ys.min(1), xs.max(1), ys.max(1)], 1)
    is_on = ((bounds[:, :2] < image.shape[::-1]) & (bounds[:, 2:] >= 0)).all(1)
    names = _class_names(path, class_property)
    numbers, figures = [*layer.features], []
    for index in np.flatnonzero(is_on | (not is_map)).tolist():
        number = numbers[index]
        fill = partial(_fill, layer.features[number]['geometry'], to_map)
        figures.append(
            Figure(
                names[number],
                f'feature {number}',
                bounds[index].tolist(),
                fill,
            )
        )
    if len(numbers) and not figures and _is_named_after(path, image):
        raise BadData(
            f'By their coordinates, all features of {path} lie outside '
            f'{image.path}. Check the CRS of both.'
        )
    notes = ['features without a geometry'] * layer.num_empty
    return Drawing(figures, is_map=is_map, notes=notes)


def count_features(path: Path) -> int:
    return len(_layer(path).features)


def _is_named_after(path: Path, image: Header) -> bool:
    return path.stem in (image.path.stem, image.path.name)


def _check_pixel_coordinates(path: Path, layer: _Layer, image: Header) -> None:
    """Longitudes would make a speck, in the corner of an image."""
    if not layer.features:
        return
    is_speck = np.ptp(layer.bounds.reshape(-1, 2), axis=0).max() < 1
    if not layer.is_qupath and (layer.crs or image.place or is_speck):
        raise BadData(
            f'{path} is in map coordinates, and {image.path} has no transform '
            'to a map. Georeference it, or warp it with gdalwarp.'
        )


def _fill(geometry: Any, to_map: Any, window: Window) -> np.ndarray:
    from rasterio.features import rasterize

    moved = to_map * to_map.translation(*origin_of(window))
    return rasterize(
        [geometry], shape_of(window), transform=moved, dtype='uint8'
    )


@until_changed(8)
def _layer(path: Path) -> _Layer:
    content = read_json(path)
    with parsing(path, 'the list of features'):
        if isinstance(content, list) or content['type'] == 'Feature':
            content = dict(
                features=content if isinstance(content, list) else [content]
            )
        every = dict(enumerate(content['features'], 1))
        features = {k: x for k, x in every.items() if x['geometry']}
        keys = {
            key for x in features.values() for key in x.get('properties') or {}
        }
    with parsing(path, 'the crs'):
        crs = content.get('crs') and _parse_crs(
            content['crs']['properties']['name']
        )
    empty = len(every) - len(features)
    return _Layer(
        features,
        _bounds(path, features),
        crs,
        bool(keys & _QUPATH_KEYS),
        empty,
    )


@until_changed(8)
def _layer_in(path: Path, crs: str) -> _Layer:
    """Return the features in a raster's CRS, if it has one."""
    from rasterio.crs import CRS
    from rasterio.warp import transform_geom

    layer = _layer(path)
    # Without a crs, a file that has no degrees can only mean the raster's.
    has_degrees = (abs(layer.bounds) <= [360, 90, 360, 90]).all()
    own = layer.crs or (has_degrees and CRS.from_string(_LONGITUDES))
    if not (own and crs and layer.features) or own == CRS.from_user_input(crs):
        return layer
    try:
        with gdal():
            moved = transform_geom(
                own, crs, [x['geometry'] for x in layer.features.values()]
            )
    except Exception as error:  # GDAL's errors have no other base class.
        raise BadData(
            f"{path} cannot be projected into its raster's CRS: {error}"
        ) from error
    features = {
        k: dict(geometry=x) for k, x in zip(layer.features, moved, strict=True)
    }
    return layer._replace(features=features, bounds=_bounds(path, features))


def _parse_crs(name: str) -> Any:
    """GDAL's own parser would also open the files and addresses in a name."""
    from rasterio.crs import CRS

    if name.endswith('CRS84'):
        return CRS.from_string(_LONGITUDES)
    code = re.fullmatch(r'(?:urn:\S*:)?EPSG:[\d.]*?:?(\d+)', name, re.I)
    with gdal():
        return CRS.from_epsg(int(code[1])) if code else CRS.from_wkt(name)


def _bounds(path: Path, features: dict[int, Any]) -> np.ndarray:
    bounds = np.empty((len(features), 4))
    for row, (number, feature) in zip(bounds, features.items(), strict=True):
        with parsing(path, f'feature {number}'):
            row[:] = bounds_of(np.concatenate([*_paths(feature['geometry'])]))
    return bounds


def _paths(geometry: Any) -> Iterator[np.ndarray]:
    """Yield its rings and lines, and refuse what GDAL would skip."""
    kind = geometry['type']
    if kind == 'GeometryCollection':
        for part in geometry['geometries']:
            yield from _paths(part)
        return
    parts = (
        geometry['coordinates']
        if kind.startswith('Multi')
        else [geometry['coordinates']]
    )
    single = kind.removeprefix('Multi')
    if not (fewest := dict(Point=1, LineString=2, Polygon=4).get(single)):
        raise ValueError(f'its type, {kind!r}, is unknown')
    for part in parts:
        for path in dict(Point=[[part]], LineString=[part], Polygon=part)[
            single
        ]:
            yield as_points([point[:2] for point in path], fewest)


@until_changed(8)
def _class_names(path: Path, key: str | None) -> dict[int, str]:
    layer, names = _layer(path), {}
    rows = {k: x.get('properties') or {} for k, x in layer.features.items()}
    keys = {key for row in rows.values() for key in row}
    if key is None:
        by_case = {x.lower(): x for x in keys}
        key = next(filter(None, map(by_case.get, _CLASS_KEYS)), None)
        others = sorted(keys - {'id', 'fid'})
        if key is None and others and not layer.is_qupath:
            raise BadData(
                f'Which property of {path} is the class? It has '
                f'{abbreviate(others, 12)}. Pass it as --class-property, or '
                'none if all features are of one class.'
            )
    for number, row in rows.items():
        with parsing(path, f'feature {number}'):
            value = ONE_CLASS if key in (None, 'none') else row[key]
            if isinstance(value, dict):  # QuPath's has a colour too.
                value = value.get('name') or ': '.join(value['names'])
            names[number] = class_name(value)
    return names
