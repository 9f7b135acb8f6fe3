"""Writing a label map as shapes, which a labelling tool can correct."""

import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from .reader import gdal

Names = Mapping[int, str]  # The class of each value in a label map.


def write_labelme(
    path: Path,
    labels: np.ndarray,
    names: Names,
    background: int | None,
    image: Path,
    folder: Path,
) -> None:
    """Write polygons that labelme fills to the same labels.

    It has no holes, so what lies in one is a later shape. ``folder`` is where
    the file will be.
    """
    shapes, covered = [], np.zeros(labels.shape, np.uint8)
    for _, value, outline in sorted(_outlines(labels), key=lambda x: -x[0]):
        if value == background and not covered[tuple(outline[0, ::-1])]:
            continue
        cv2.fillPoly(covered, [outline], (1,))
        # A polygon needs three points, also around a pixel or two.
        points = np.pad(
            outline, [(0, max(3 - len(outline), 0)), (0, 0)], 'edge'
        )
        shapes.append(
            dict(
                label=names[value],
                points=points.tolist(),
                group_id=None,
                shape_type='polygon',
                flags={},
            )
        )
    content = dict(
        version='5.0.0',
        flags={},
        shapes=shapes,
        imagePath=Path(
            os.path.relpath(image.resolve(), folder.resolve())
        ).as_posix(),
        imageData=None,
        imageHeight=labels.shape[0],
        imageWidth=labels.shape[1],
    )
    path.write_text(json.dumps(content))


def _outlines(labels: np.ndarray) -> Iterator[tuple[int, int, np.ndarray]]:
    """Yield each region's box area, value and outline.

    Regions do not join at corners, so each lies wholly inside a hole of
    another or wholly outside. Inside, it has the smaller box.
    """
    for value in np.unique(labels).tolist():
        is_own = (labels == value).view(np.uint8)
        _, regions, boxes, _ = cv2.connectedComponentsWithStats(
            is_own, connectivity=4
        )
        for number, (x, y, W, H, _) in enumerate(boxes.tolist()[1:], 1):
            region = (regions[y : y + H, x : x + W] == number).view(np.uint8)
            (outline,), _ = cv2.findContours(
                region,
                cv2.RETR_EXTERNAL,
                cv2.CHAIN_APPROX_SIMPLE,
                offset=(x, y),
            )
            yield W * H, value, outline[:, 0]


def write_geojson(
    path: Path, tiff: Path, names: Names, background: int | None
) -> None:
    """Trace a TIFF of labels, in its own coordinates or in QuPath's pixels."""
    import rasterio
    from rasterio.features import shapes

    with (
        gdal(),
        rasterio.open(tiff.absolute()) as raster,
        path.open('w') as file,
    ):
        is_map = not raster.transform.is_identity
        file.write('{"type": "FeatureCollection", ')
        if is_map and raster.crs:
            code = raster.crs.to_epsg(100)
            name = (
                f'urn:ogc:def:crs:EPSG::{code}'
                if code
                else raster.crs.to_wkt()
            )
            crs = dict(type='name', properties=dict(name=name))
            file.write(f'"crs": {json.dumps(crs)}, ')
        file.write('"features": [')
        regions = shapes(rasterio.band(raster, 1))
        kept = (
            (x, names[int(value)])
            for x, value in regions
            if value != background
        )
        for index, (geometry, name) in enumerate(kept):
            properties: Any = {'class': name}
            if not is_map:
                properties = dict(
                    objectType='annotation', classification=dict(name=name)
                )
            feature = dict(
                type='Feature', properties=properties, geometry=geometry
            )
            file.write(f'{"," * bool(index)}\n{json.dumps(feature)}')
        file.write('\n]}\n')
