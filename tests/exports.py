"""Random shapes, saved as each labelling tool saves them.

Each writer takes a folder and, by image name, a list of (class, points). The
matching function in DRAW fills one image with that tool's own rasteriser.
"""

import json
from xml.sax.saxutils import quoteattr

import cv2
import numpy as np
import rasterio
import shapely
import yaml
from own import save
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask
from rasterio.warp import transform

H, W = SIZE = 45, 60
CLASSES = ['road', 'café & "bar"', 'tree']
CRS, TRANSFORM = 'EPSG:32633', rasterio.Affine(2, 0, 500_000, 0, -2, 5_000_000)


def random_shapes(seed, count=5):
    """Stars that overlap, and may reach over the image's edge."""
    rng, shapes = np.random.default_rng(seed), []
    for index in range(count):
        angles = np.sort(rng.uniform(0, 2 * np.pi, rng.integers(3, 9)))
        rim = np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(
            3, 25, (len(angles), 1)
        )
        rim[0] = 0  # So one corner lies on the image.
        points = (rng.uniform(0, [W, H]) + rim).clip(-2, [W + 2, H + 2])
        shapes.append((CLASSES[index % 3], points.round(2)))
    return shapes


def write_image(path, seed=0, size=SIZE, **options):
    pixels = np.random.default_rng(seed).integers(
        256, size=(*size, 3), dtype='u1'
    )
    if path.suffix != '.tif':
        return save(path, pixels, **options)
    path.parent.mkdir(parents=True, exist_ok=True)
    profile = dict(crs=CRS, transform=TRANSFORM, dtype='uint8') | options
    with rasterio.open(
        path, 'w', None, size[1], size[0], 3, **profile
    ) as file:
        file.write(pixels.transpose(2, 0, 1))
    return path


def dump(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content))
    return path


def coco_content(scenes):
    """As Roboflow's, with a parent category and gaps in the ids."""
    categories = [
        dict(id=3 * i, name=x) for i, x in enumerate(['all', *CLASSES])
    ]
    images, annotations = [], []
    for name, shapes in scenes.items():
        images.append(
            dict(id=len(images) + 7, file_name=name, height=H, width=W)
        )
        annotations += [
            dict(
                id=len(annotations) + i,
                image_id=images[-1]['id'],
                category_id=3 * CLASSES.index(label) + 3,
                segmentation=[points.ravel().tolist()],
            )
            for i, (label, points) in enumerate(shapes)
        ]
    return dict(images=images, annotations=annotations, categories=categories)


def write_coco(root, scenes):
    dump(root / '_annotations.coco.json', coco_content(scenes))


def labelme_content(name, shapes):
    return dict(shapes=shapes, imagePath=name, imageHeight=H, imageWidth=W)


def write_labelme(root, scenes):
    for name, shapes in scenes.items():
        shapes = [
            dict(label=x, points=points.tolist()) for x, points in shapes
        ]
        dump((root / name).with_suffix('.json'), labelme_content(name, shapes))


def write_yolo(root, scenes):
    (root / 'data.yaml').write_text(yaml.dump(dict(names=CLASSES)))
    for name, shapes in scenes.items():
        rows = (
            [CLASSES.index(x), *(points / [W, H]).ravel()]
            for x, points in shapes
        )
        text = ''.join(' '.join(map(str, row)) + '\n' for row in rows)
        (root / name).with_suffix('.txt').write_text(text)


def cvat_text(images):
    tags = (
        f'<image name="{name}" width="{W}" height="{H}">{inner}</image>'
        for name, inner in images.items()
    )
    return f'<annotations><version>1.1</version>{"".join(tags)}</annotations>'


def write_cvat(root, scenes):
    """The file lists the uppermost shape first."""

    def tag(height, label, points):
        text = ';'.join(f'{x},{y}' for x, y in points)
        name = quoteattr(label)
        return f'<polygon label={name} points="{text}" z_order="{height}"/>'

    images = {
        name: ''.join(reversed([tag(i, *x) for i, x in enumerate(shapes)]))
        for name, shapes in scenes.items()
    }
    (root / 'annotations.xml').write_text(cvat_text(images), 'utf-8')


def feature(rings, **properties):
    closed = [[*ring.tolist(), ring[0].tolist()] for ring in rings]
    geometry = dict(type='Polygon', coordinates=closed)
    return dict(type='Feature', properties=properties, geometry=geometry)


def collection(features, **members):
    return dict(type='FeatureCollection', features=features, **members)


def in_degrees(points):
    return np.transpose(transform(CRS, 'EPSG:4326', *(TRANSFORM * points.T)))


def write_geojson(root, scenes):
    for name, shapes in scenes.items():
        features = [
            feature([in_degrees(points)], Class=x) for x, points in shapes
        ]
        dump((root / name).with_suffix('.geojson'), collection(features))


def write_qupath(root, scenes):
    for name, shapes in scenes.items():
        features = [
            feature(
                [points], objectType='annotation', classification=dict(name=x)
            )
            for x, points in shapes
        ]
        dump(root / f'{name}.geojson', features)


def by_pycocotools(points):
    runs = coco_mask.frPyObjects([points.ravel().tolist()], H, W)
    return coco_mask.decode(runs)[..., 0]


def by_pillow(points):
    image = Image.new('L', (W, H))
    ImageDraw.Draw(image).polygon([*map(tuple, points)], fill=1, outline=1)
    return np.array(image)


def by_opencv(points):
    corners = (points / [W, H] * [W, H]).astype(np.int32)
    return cv2.fillPoly(np.zeros(SIZE, np.uint8), [corners], 1)


def by_centres(points):
    ys, xs = np.indices(SIZE) + 0.5
    return shapely.contains_xy(shapely.Polygon(points), xs, ys)


def draw(shapes, fill, area=None):
    """Return each pixel's class. With ``area``, the smaller shape wins."""
    names = np.full(SIZE, 'background', object)
    if area:
        shapes = sorted(shapes, key=lambda x: -area(x[1]))
    for label, points in shapes:
        names[fill(points) > 0] = label
    return names


def _area(points):
    return shapely.Polygon(points).area


WRITE = dict(
    coco=write_coco,
    cvat=write_cvat,
    geojson=write_geojson,
    labelme=write_labelme,
    qupath=write_qupath,
    yolo=write_yolo,
)
DRAW = dict(
    coco=lambda x: draw(x, by_pycocotools, _area),
    cvat=lambda x: draw(x, by_pycocotools),
    geojson=lambda x: draw(x, by_centres),
    labelme=lambda x: draw(x, by_pillow),
    qupath=lambda x: draw(x, by_centres),
    yolo=lambda x: draw(
        x, by_opencv, lambda p: _area((p / [W, H] * [W, H]).astype(int))
    ),
)


def write_export(root, kind, seeds=range(6)):
    """Return each image's true classes, by its stem."""
    suffix = '.tif' if kind == 'geojson' else '.png'
    scenes = {f'{seed}{suffix}': random_shapes(seed) for seed in seeds}
    for seed, name in zip(seeds, scenes, strict=True):
        write_image(root / name, seed)
    WRITE[kind](root, scenes)
    return {name[:-4]: DRAW[kind](shapes) for name, shapes in scenes.items()}
