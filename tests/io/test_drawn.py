"""Each format's labels equal those of its own rasteriser."""

import base64
import json
import tracemalloc
from io import BytesIO
from pathlib import Path

import cv2
import exports
import numpy as np
import pytest
import rasterio
import shapely.affinity
from exports import (
    SIZE,
    H,
    W,
    collection,
    cvat_text,
    dump,
    feature,
    labelme_content,
    write_export,
    write_image,
)
from own import tagged
from PIL import Image, ImageDraw
from pycocotools import mask as coco_mask

from mmdicattn.io.drawn import files
from mmdicattn.io.drawn.export import find_formats, list_entries
from mmdicattn.io.label_writers import Style, tiff_writer
from mmdicattn.io.labels import open_labels
from mmdicattn.io.masks import UNCOVERED
from mmdicattn.io.polygon_writers import write_geojson, write_labelme
from mmdicattn.io.reader import Header, open_image
from mmdicattn.io.tiles import whole

SQUARE = np.array([[2.0, 2], [12, 2], [12, 12], [2, 12]])


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def names_in(labels, image='a.png', window=None, **options):
    if not isinstance(image, Header):
        if not Path(image).exists():
            write_image(Path(image))
        image = open_image(image).header
    values, indices = open_labels(Path(labels), image, **options).read(window)
    names = ['background' if x == UNCOVERED else x for x in values.names]
    return np.array(names, object)[indices]


def read_export(root=Path()):
    entries = list_entries(root, root, *find_formats(root))
    return [names_in(x.labels, root / x.image) for x in entries]


def coco_with(**annotation):
    content = exports.coco_content({'a.png': [('road', SQUARE)] * 2})
    content['annotations'][1].update(annotation, category_id=9)
    return dump(Path('a.json'), content)


def labelme_with(**shape):
    shapes = [
        dict(label='road', points=SQUARE.tolist()),
        dict(shape, label='tree'),
    ]
    return dump(Path('a.json'), labelme_content('a.png', shapes))


def cvat_with(inner):
    Path('a.xml').write_text(cvat_text({'a.png': inner}))
    return 'a.xml'


@pytest.mark.parametrize('kind', exports.WRITE)
def test_random_shapes_whole_and_in_windows(kind):
    truth, rng = (
        write_export(Path(), kind, range(25)),
        np.random.default_rng(0),
    )
    entries = list_entries(Path(), Path(), *find_formats(Path()))
    assert len(entries) == 25
    for image, labels, _ in entries:
        expected = truth[image[:-4]]
        # A centre that lies on an edge may fall to either side of it.
        allowed = 1 if kind in ('geojson', 'qupath') else 0
        found = names_in(labels, image)
        assert (found != expected).sum() <= allowed, image
        window = tuple(
            slice(*np.sort(rng.choice(x, 2, False)).tolist()) for x in SIZE
        )
        assert (
            names_in(labels, image, window) != found[window]
        ).sum() <= allowed


@pytest.mark.parametrize('is_compressed', [False, True])
def test_cocos_runs_go_by_columns_and_a_crowd_is_a_label(is_compressed):
    mask = np.zeros(SIZE, np.uint8)
    mask[20:, 30:33] = 1
    counts = [30 * H + 20, 25, 20, 25, 20, 25, 27 * H]
    if is_compressed:
        counts = coco_mask.encode(np.asfortranarray(mask))['counts'].decode()
    file = coco_with(segmentation=dict(counts=counts, size=SIZE), iscrowd=1)
    assert ((names_in(file) == 'tree') == mask).all()


def test_cocos_parts_are_united_and_a_box_among_outlines_is_filled():
    parts = [(x + 20).ravel().tolist() for x in (SQUARE, SQUARE / 2 + 3)]
    assert (names_in(coco_with(segmentation=parts)) == 'tree').sum() == 100
    box = coco_with(segmentation=[], bbox=[20, 20, 5, 4])
    assert (names_in(box)[20:24, 20:25] == 'tree').sum() == 20


@pytest.mark.parametrize(
    'kind, points, method, xy',
    [
        ('rectangle', [[40.5, 30], [20, 14]], 'rectangle', [20, 14, 40.5, 30]),
        ('circle', [[30, 30], [33, 34]], 'ellipse', [25, 25, 35, 35]),
        ('point', [[57, 30]], 'ellipse', [52, 25, 62, 35]),
        (
            'linestrip',
            [[20, 20], [40, 31], [50, 5]],
            'line',
            [20, 20, 40, 31, 50, 5],
        ),
    ],
)
def test_labelmes_other_shapes(kind, points, method, xy):
    expected = Image.new('1', (W, H))
    style = dict(width=10) if method == 'line' else {}
    getattr(ImageDraw.Draw(expected), method)(xy, fill=1, **style)
    found = names_in(labelme_with(shape_type=kind, points=points))
    assert ((found == 'tree') == np.array(expected)).all()


def test_masks_within_their_boxes():
    patch = np.random.default_rng(0).random((3, 4)) < 0.5
    patch[0, 0], expected = False, np.zeros(SIZE, bool)
    expected[20:23, 30:34] = patch
    Image.fromarray(patch).save(data := BytesIO(), 'PNG')
    text = base64.b64encode(data.getvalue()).decode()
    file = labelme_with(
        shape_type='mask', points=[[30, 20], [33, 22]], mask=text
    )
    assert ((names_in(file) == 'tree') == expected).all()
    edges = np.flatnonzero(np.diff(patch.ravel(), prepend=False))
    runs = ', '.join(map(str, np.diff([0, *edges, 15])))  # Three too many.
    box = 'left="30" top="20" width="4" height="3"'
    file = cvat_with(f'<mask label="tree" rle="{runs}" {box}/>')
    assert ((names_in(file) == 'tree') == expected).all()


def test_cvats_boxes_and_ellipses_turn_clockwise():
    box = '<box label="a" xtl="15" ytl="20" xbr="45" ybr="24" rotation="30"/>'
    found = names_in(cvat_with(box)) == 'a'
    turned = shapely.affinity.rotate(shapely.box(15, 20, 45, 24), 30)
    assert (
        found == exports.by_pycocotools(np.array(turned.exterior.coords))
    ).all()
    assert found[27, 39] and not found[17, 39]
    ellipse = (
        '<ellipse label="a" cx="30" cy="22" rx="15" ry="4" rotation="30"/>'
    )
    expected = cv2.ellipse(
        np.zeros(SIZE, 'u1'), (30, 22), (15, 4), 30, 0, 360, 1, -1
    )
    assert ((names_in(cvat_with(ellipse)) == 'a') == expected).all()


@pytest.mark.parametrize(
    'crs',
    [
        None,
        'EPSG:32633',
        'urn:ogc:def:crs:EPSG::32633',
        'urn:ogc:def:crs:EPSG:6.6:32633',
    ],
)
def test_geojson_with_a_hole_in_the_rasters_crs(crs):
    rings = [
        np.transpose(exports.TRANSFORM * x.T)
        for x in (SQUARE, SQUARE / 2.5 + 3.2)
    ]
    features = [feature(rings, use='farm'), dict(geometry=None)]
    members = dict(crs=dict(properties=dict(name=crs))) if crs else {}
    file = dump(Path('a.geojson'), collection(features, **members))
    found = names_in(file, 'a.tif', class_property='use')
    assert (found == 'farm').sum() == 100 - 16 and found[6, 6] == 'background'
    with pytest.raises(
        ValueError, match='has use. Pass it as --class-property'
    ):
        names_in(file, 'a.tif')


def test_a_huge_raster_is_filled_by_windows():
    side, window = 500_000, (slice(400_000, 400_100), slice(399_950, 400_050))
    triangle = np.array([[0, 0], [side, side], [0, side]]) + [0.25, 0]
    file = dump(
        Path('a.geojson'), [feature([triangle], objectType='annotation')]
    )
    tracemalloc.start()
    found = names_in(file, Header(Path('a.tif'), (side, side)), window)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert ((found == 'object') == np.tri(100, k=50, dtype=bool)).all()
    assert peak < 2**24


@pytest.mark.parametrize('turn', [3, 6])
def test_shapes_on_a_rotated_photo(turn):
    write_image(Path('a.jpg'), **tagged(turn))
    content = exports.coco_content({'a.jpg': [('road', SQUARE)]})
    file = dump(Path('a.json'), content)  # It states the size as stored.
    stored = exports.DRAW['coco']([('road', SQUARE)])
    if turn == 3:
        with pytest.raises(ValueError, match='--exif stored'):
            names_in(file, 'a.jpg')
        assert (names_in(file, 'a.jpg', exif='shown') == stored).all()
    exif = 'stored' if turn == 3 else None
    expected = np.rot90(stored, {3: 2, 6: -1}[turn])
    assert (names_in(file, 'a.jpg', exif=exif) == expected).all()


@pytest.mark.parametrize('encoding', ['utf-8-sig', 'utf-16'])
@pytest.mark.parametrize('kind', exports.WRITE)
def test_files_as_windows_saves_them(kind, encoding):
    write_export(Path(), kind, [1, 2])
    expected = read_export()
    for path in Path().iterdir():
        if path.suffix not in ('.png', '.tif'):
            text = path.read_text('utf-8').replace('\n', '\r\n')
            path.write_bytes(text.encode(encoding))
    assert np.array_equal(read_export(), expected)


ENTITIES = (
    '<!DOCTYPE annotations [<!ENTITY a "aa">]><annotations>&a;</annotations>'
)
FAR = (SQUARE + 100).ravel().tolist()


def text_file(name, text):
    Path(name).write_text(text)
    return name


@pytest.mark.parametrize(
    'write, message',
    [
        (
            lambda: coco_with(segmentation=[[1, 2, 3, 4]]),
            'annotation 1 of a.png .* 2 points',
        ),
        (
            lambda: coco_with(segmentation=[[1, 2, 3, 4, 5]]),
            'annotation 1 .* not pairs',
        ),
        (
            lambda: coco_with(segmentation=[FAR]),
            'annotation 1 of a.png lies outside',
        ),
        (
            lambda: coco_with(segmentation=[[1, 1, 9, 9, 1e9, 0]]),
            'lies outside',
        ),
        (
            lambda: coco_with(segmentation=dict(counts=[5], size=SIZE)),
            'do not fill',
        ),
        (
            lambda: coco_with(segmentation=dict(counts=[4], size=[2, 2])),
            "not the image's",
        ),
        (
            lambda: coco_with(segmentation=dict(counts='oooo7', size=SIZE)),
            'annotation 1',
        ),
        (
            lambda: coco_with(image_id=99),
            'annotation 1 is of an image that is not listed',
        ),
        (lambda: labelme_with(points=[[1, 2], [3, 4]]), 'shape 2 .* 2 points'),
        (lambda: labelme_with(points=[[1, None]] * 3), 'shape 2 .* not pairs'),
        (
            lambda: labelme_with(shape_type='cube', points=[]),
            "shape 2 .* 'cube'",
        ),
        (
            lambda: labelme_with(
                shape_type='mask', points=[[1, 1]] * 2, mask='AA=='
            ),
            'shape 2',
        ),
        (
            lambda: dump(
                Path('a.json'), dict(shapes=[], imageHeight=9, imageWidth=8)
            ),
            'drawn on 8x9',
        ),
        (lambda: text_file('a.json', '{"shapes": ['), 'not valid JSON'),
        (
            lambda: text_file('a.json', '{"shapes": ' + '[' * 10**5),
            'nested too deeply',
        ),
        (
            lambda: text_file(
                'a.txt', '0 .1 .1 .5 .1 .5 .5\n0 9 9 20 9 20 20'
            ),
            'line 2 .* fractions',
        ),
        (
            lambda: text_file('a.txt', '0 .1 .1 .5 .1 .5 .5 .93'),
            'line 1 .* not pairs',
        ),
        (
            lambda: cvat_with('<cuboid label="a"/>'),
            r'shape 1 \(cuboid\) of a.png',
        ),
        (lambda: cvat_with('<a>' * 40 + '</a>' * 40), 'nested over 32'),
        (lambda: text_file('a.xml', ENTITIES), 'DTD or entities'),
        (
            lambda: text_file('a.xml', '<annotations><track/></annotations>'),
            'CVAT for images',
        ),
        (
            lambda: dump(Path('a.geojson'), [feature([SQUARE[:2]])]),
            'feature 1 .* 3 points',
        ),
        (
            lambda: dump(Path('a.geojson'), [feature([SQUARE / 1e4])]),
            'in map coordinates',
        ),
        (
            lambda: dump(
                Path('a.geojson'),
                collection([], crs=dict(properties=dict(name='a.prj'))),
            ),
            'the crs',
        ),
    ],
)
def test_a_bad_file_gets_one_message_that_names_it(write, message):
    file = write()
    with pytest.raises(ValueError, match=message) as error:
        names_in(file)
    assert str(file) in str(error.value) and '\n' not in str(error.value)


def test_compressed_runs_that_are_too_few():
    short = coco_mask.encode(np.ones((8, 8), 'u1', order='F'))['counts']
    file = coco_with(segmentation=dict(counts=short.decode(), size=SIZE))
    with pytest.raises(ValueError, match='annotation 1 of a.png'):
        names_in(file)


def test_labels_never_go_to_another_image():
    write_export(Path('slides'), 'qupath', [1])
    write_image(Path('slides/2.png'))
    Path('slides/1.png.geojson').rename('slides/annotations.geojson')
    with pytest.raises(ValueError, match='Name each file after its image'):
        read_export(Path('slides'))
    for name in 'a/1.png', 'b/0.png':
        write_image(Path('sites', name))
    exports.write_coco(Path('sites'), {'a/0.png': [('road', SQUARE)]})
    with pytest.raises(ValueError, match='a/0.png, which is not in'):
        read_export(Path('sites'))


def test_keypoints_and_an_empty_file_are_refused():
    write_export(Path('pose'), 'yolo', [1])
    Path('pose/data.yaml').write_text('names: [a, b, c]\nkpt_shape: [2, 2]')
    with pytest.raises(ValueError, match='of keypoints'):
        read_export(Path('pose'))
    for split in 'train', 'valid':
        write_export(Path('set', split), 'coco', [1])
    Path('set/valid/_annotations.coco.json').write_text('')
    with pytest.raises(ValueError, match='valid/_annotations.coco.json is'):
        read_export(Path('set'))


def test_other_files_are_no_labels():
    Path('boxes.txt').write_text('1 60.0 27.0 325.0 304.0')
    Path('meta.json').write_text('{"categories": ["a"], "images": ["0.png"]}')
    Path('gone.json').symlink_to('nowhere')
    assert not find_formats(Path())


def test_a_file_past_the_limit_is_not_read():
    with Path('a.json').open('wb') as file:
        file.write(b'{"shapes": [')
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(ValueError, match='past the limit of 512'):
        names_in('a.json')


@pytest.mark.parametrize('kind', exports.WRITE)
def test_a_missing_image_is_named(kind):
    write_export(Path(), kind, [1, 2, 3])
    next(
        x for x in Path().glob('2.*') if x.suffix in ('.png', '.tif')
    ).unlink()
    with pytest.raises(ValueError, match=r'(?s)2\b.*not in'):
        read_export()


def test_boxes_alone_and_features_elsewhere_are_refused():
    write_image(Path('boxes/a.png'))
    Path('boxes/a.txt').write_text('0 .5 .5 .2 .2\n')
    with pytest.raises(
        ValueError, match='boxes alone, such as line 1 in boxes'
    ):
        read_export(Path('boxes'))
    write_image(Path('map/a.tif'))
    file = dump(Path('map/all.geojson'), [feature([SQUARE])])
    with pytest.raises(ValueError, match='No shape of map lies on an image'):
        read_export(Path('map'))
    file.rename('map/a.geojson')
    with pytest.raises(ValueError, match='all features of .* lie outside'):
        read_export(Path('map'))


def blobs(seed):
    """Nested regions, single pixels, and regions that touch at corners."""
    rng = np.random.default_rng(seed)
    field = cv2.resize(
        rng.random((5, 6)), (W, H), interpolation=cv2.INTER_CUBIC
    )
    labels = (5 * field).astype(int) % 4
    noise = rng.random(SIZE) < [0, 0.05, 0.9][seed % 3]
    return np.where(noise, rng.integers(4, size=SIZE), labels).astype(np.uint8)


NAMES = dict(enumerate(['background', *exports.CLASSES]))


@pytest.mark.parametrize('seed', range(12))
def test_the_round_trip_through_labelme(seed):
    labels, file = blobs(seed), Path('a.json')
    write_labelme(file, labels, NAMES, 0, Path('a.png'), Path())
    expected = np.array([*NAMES.values()], object)[labels]
    assert (names_in(file) == expected).all()
    shapes = [
        (x['label'], np.array(x['points']))
        for x in json.loads(file.read_text())['shapes']
    ]
    assert (exports.DRAW['labelme'](shapes) == expected).all()


@pytest.mark.parametrize(
    'crs', ['EPSG:32633', '+proj=laea +lat_0=51 +lon_0=9', None, 'no map']
)
@pytest.mark.parametrize('seed', range(3))
def test_the_round_trip_through_geojson(seed, crs):
    turned = exports.TRANSFORM * rasterio.Affine.rotation(20 * seed)
    place = {} if crs == 'no map' else dict(crs=crs, transform=turned)
    labels, tiff = blobs(seed), Path('a.tif')
    with tiff_writer(
        tiff, SIZE, Style(np.uint8([0, 1, 2, 3, 255])), place
    ) as write:
        write(whole(SIZE), labels)
    write_geojson(file := Path('a.geojson'), tiff, NAMES, 0)
    assert (
        names_in(file, tiff) == np.array([*NAMES.values()], object)[labels]
    ).all()
