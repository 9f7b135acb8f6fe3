"""Masks give the same labels however they were saved, or else a message."""

import io
from pathlib import Path

import numpy as np
import pytest
from own import MASK_COLOURS, save, stripes, tagged, with_palette, write_set
from PIL import Image

from mmdicattn.io.encoding import Encoding
from mmdicattn.io.masks import MaskFile

NAMES = 'ground\nroad\nwater\n'
BY_COLOUR = 'ground 0 0 0\nroad 128 64 128\nwater 0 128 192\n'


def rgba(labels, alpha):
    return np.dstack([MASK_COLOURS[labels], np.uint8(alpha + 0 * labels)])


def shuffled_palette(labels, i):
    order = np.roll(np.arange(3), i)
    return with_palette(order.argsort()[labels], MASK_COLOURS[order])


def once_jpeg(labels, _):
    buffer = io.BytesIO()
    Image.fromarray(np.uint8(labels > 0) * 255).save(buffer, 'JPEG')
    return np.array(Image.open(buffer))


def assert_same(found, truth):
    assert found.keys() == truth.keys()
    for name, labels in truth.items():
        np.testing.assert_array_equal(found[name], labels)


SAVED = {
    'grey': (lambda x, i: x, 'png', NAMES),
    'grey, no list': (lambda x, i: x, 'PNG', None),
    'spread values': (lambda x, i: 100 * x, 'bmp', NAMES),
    'from one': (lambda x, i: x + 1, 'png', NAMES),
    'listed values': (lambda x, i: 9 - x, 'png', '9 a\n8 b\n7 c'),
    'palette': (lambda x, i: with_palette(x), 'png', None),
    'gif': (lambda x, i: with_palette(x), 'gif', NAMES),
    'own palettes': (shuffled_palette, 'png', BY_COLOUR),
    'RGB': (lambda x, i: MASK_COLOURS[x], 'png', BY_COLOUR),
    'RGBA': (lambda x, i: rgba(x, 255), 'png', BY_COLOUR),
    'clear ground': (lambda x, i: rgba(x, 128 * (x > 0)), 'png', BY_COLOUR),
    'grey as RGB': (lambda x, i: np.dstack([x] * 3), 'png', NAMES),
    '16-bit': (lambda x, i: x.astype('u2'), 'png', NAMES),
    'above 255': (lambda x, i: np.array([0, 256, 300], 'u2')[x], 'png', NAMES),
    'TIFF': (lambda x, i: x.astype('i4'), 'tif', NAMES),
    'float TIFF': (lambda x, i: x.astype('f4'), 'TIFF', NAMES),
    'three ways': (
        lambda x, i: [x, with_palette(x), MASK_COLOURS[x]][i % 3],
        'png',
        BY_COLOUR,
    ),
}


@pytest.mark.parametrize('way', SAVED)
def test_every_way_gives_the_same_labels(way, new_config, read_back):
    as_mask, suffix, classes = SAVED[way]
    truth = write_set(Path(), as_mask, suffix)
    assert_same(read_back(new_config(classes=classes)), truth)


@pytest.mark.parametrize('classes', [None, 'ground\ncrack'])
@pytest.mark.parametrize(
    'as_mask',
    [
        lambda x, i: 255 * x,
        lambda x, i: x > 0,
        lambda x, i: np.dstack([255 * x] * 3),
        lambda x, i: x > 0 if i % 2 else 255 * x,
        lambda x, i: x > 0 if i % 2 else x,
    ],
    ids=['255', '1-bit', 'white', '1-bit and 255', '1-bit and 1'],
)
def test_two_classes(as_mask, classes, new_config, read_back):
    truth = write_set(Path(), as_mask, classes=2)
    cfg = new_config(classes=classes)
    assert_same(read_back(cfg), truth)
    assert cfg.model.decode_head.type == 'mmdicattn.FCNHead'


@pytest.mark.parametrize(
    'table, flags, classes',
    [
        (np.uint8([0, 1, 255]), [], 'a\nb'),
        (np.uint8([0, 1, 255]), ['--ignore', 255], None),
        (np.uint8([0, 1, 11]), ['--ignore', 11], 'a\nb'),
        (np.uint8([1, 2, 0]), ['--ignore', 0], 'a\nb'),
        (np.int32([0, 1, -1]), ['--ignore', -1], None),
        (np.uint8([0, 1, 2]), ['--ignore', 'void'], 'a\nb\nvoid'),
        (np.uint8([0, 1, 255]), ['--ignore', 'void'], 'a\nb\nvoid'),
        (np.uint8([1, 2, 0]), ['--ignore', 'void'], 'void\na\nb'),
        (np.uint8([0, 1, 9]), ['--ignore', '#090909'], None),
        (MASK_COLOURS, ['--ignore', 'water'], BY_COLOUR),
        (MASK_COLOURS, ['--ignore', '0,128,192'], None),
    ],
)
def test_any_ignored_value_becomes_255(
    table, flags, classes, new_config, read_back
):
    truth = write_set(Path(), lambda x, i: table[x], 'tif')
    expected = {k: np.where(x == 2, 255, x) for k, x in truth.items()}
    assert_same(read_back(new_config(*flags, classes=classes)), expected)


@pytest.mark.parametrize(
    'as_mask, message, remedy',
    [
        (
            lambda x, i: np.uint8([0, 1, 255])[x],
            'Is 255 a class, or "not labelled"',
            '--ignore none',
        ),
        (
            lambda x, i: with_palette(
                x + (x == 2) * (i % 2), MASK_COLOURS[[0, 1, 2, 2]]
            ),
            r'#0080c0 has the index 2 in .*, and 3 in',
            '--read colours',
        ),
        (
            shuffled_palette,
            r'index 0 is #000000 in .*0\.png',
            '--read colours',
        ),
    ],
)
def test_an_ambiguity_names_what_settles_it(
    as_mask, message, remedy, new_config, read_back
):
    truth = write_set(Path(), as_mask)
    with pytest.raises(SystemExit, match=f'{message}.*{remedy}'):
        new_config()
    assert not [*Path().glob('my*')]
    found = read_back(new_config(*remedy.split()))
    pairs = {
        x
        for k in truth
        for x in zip(truth[k].flat, found[k].flat, strict=True)
    }
    assert len(pairs) == len({label for _, label in pairs}) == 3


@pytest.mark.parametrize(
    'as_mask, suffix, classes, message',
    [
        (lambda x, i: x, 'jpg', None, r'0\.jpg has lossy compression'),
        (lambda x, i: x, 'webp', None, 'lossy compression'),
        (once_jpeg, 'png', None, 'seem smoothed, or were once JPEG'),
        (
            lambda x, i: x[::2, ::2],
            'png',
            None,
            '32x24, but its mask .* 16x12',
        ),
        (lambda x, i: x / np.float32(2), 'tif', None, 'holds fractions'),
        (
            lambda x, i: x * (100 if i % 2 else 1),
            'png',
            None,
            'hold 1, 2, others .* hold 100, 200',
        ),
        (lambda x, i: 0 * x, 'png', None, 'makes 1 classes'),
        (lambda x, i: x, 'png', 'a\nb', '2 names, .* 3 values.*--ignore'),
        (lambda x, i: x + (i == 4), 'png', '0 a\n1 b\n2 c', r'4\.png holds 3'),
        (lambda x, i: MASK_COLOURS[x], 'png', NAMES, 'which class has which'),
        (
            lambda x, i: MASK_COLOURS[x] + np.uint8(i == 4),
            'png',
            BY_COLOUR,
            r'4\.png holds #010101',
        ),
        (
            lambda x, i: np.uint8(x > 0) * (255 if i % 2 else 1),
            'png',
            'a\nb',
            r'0\.png uses 1, .*1\.png uses 255',
        ),
        (
            lambda x, i: MASK_COLOURS[x] if i % 2 else x,
            'png',
            None,
            'grey masks such as .* but the colour masks',
        ),
        (
            lambda x, i: rgba(0 * x, 255 * (x > 0)),
            'png',
            None,
            'both black and transparent',
        ),
        (
            lambda x, i: with_palette(x, [[2] * 3, [0] * 3, [1] * 3]),
            'png',
            NAMES,
            'another order than its indices',
        ),
    ],
)
def test_nothing_is_misread(as_mask, suffix, classes, message, new_config):
    write_set(Path(), as_mask, suffix)
    with pytest.raises(SystemExit, match=message):
        new_config(classes=classes)


@pytest.mark.parametrize(
    'table, classes, message',
    [
        ([0, 1, 2], NAMES, 'pass their names to --ignore'),
        ([0, 1, 2, 255], None, 'Is 255 a class'),
    ],
)
def test_ignoring_0_settles_nothing_else(table, classes, message, new_config):
    write_set(Path(), lambda x, i: np.uint8(table)[x], classes=len(table))
    with pytest.raises(SystemExit, match=message):
        new_config('--ignore', 0, classes=classes)


def test_a_soft_edge_with_every_level_is_no_256_classes(new_config):
    mask = np.zeros((256, 32), np.uint8)
    mask[:, 16], mask[:, 17:] = np.arange(256), 255
    for name in 'images/a.png', 'masks/a.png':
        save(Path(name), mask)
    with pytest.raises(SystemExit, match='254 of the 256 values lie only'):
        new_config()


def test_a_fully_ignored_tile_among_colour_masks(new_config, read_back):
    def as_mask(x, i):
        return MASK_COLOURS[x] if i else np.full((*x.shape, 3), 255, 'u1')

    truth = write_set(Path(), as_mask)
    truth['0'][:] = 255
    cfg = new_config('--ignore', '#ffffff', classes=BY_COLOUR)
    assert_same(read_back(cfg), truth)
    assert cfg.dataset.encoding.form == 'colours'


def test_a_later_file_with_another_palette_is_named(new_config, read_back):
    write_set(Path(), lambda x, i: with_palette(x))
    cfg = new_config()
    save(Path('masks/3.png'), shuffled_palette(stripes(3), 1))
    with pytest.raises(ValueError, match=r'3\.png the value 0 is one class'):
        read_back(cfg)


@pytest.mark.parametrize('orientation, turns', [(3, 2), (6, 1)])
def test_a_rotated_photo(orientation, turns, new_config, read_back):
    truth = write_set(Path())
    stored = np.rot90(np.array(Image.open('images/2.png')), turns)
    save(Path('images/2.png'), stored, **tagged(orientation))
    save(Path('masks/2.png'), np.rot90(truth['2'], turns))
    with pytest.raises(SystemExit, match=r'2\.png is rotated .*--exif stored'):
        new_config()
    cfg = new_config('--exif', 'stored')
    assert_same(read_back(cfg), truth)

    save(Path('masks/2.png'), truth['2'])
    if turns == 1:  # It matches the upright photo only, whatever the setting.
        assert_same(read_back(cfg), truth)
    for loader in cfg.train_dataloader, cfg.val_dataloader:
        loader.dataset.encoding = dict(exif='shown')
    assert_same(read_back(cfg), truth)


@pytest.mark.parametrize(
    'text',
    [
        BY_COLOUR.replace('\n', '\r\n\r\n').encode('utf-8-sig'),
        BY_COLOUR.replace(' ', '\t').encode('utf-16'),
        'name,r,g,b\n' + BY_COLOUR.replace(' ', ', '),
        'B;G;R;Class;Note\n0;0;0;ground\n128;64;128;road;ok\n192;128;0;water',
        ',name,r,g,b\n0,ground,0.0,0,0\n1,road,128.0,64,128\n2,water,0,128,192',
        '0 0 0 ground\n128 64 128\troad\n0 128 192 water',
        '# colours\n"ground";#000000\n"road";#804080\n"water";#0080C0',
        '0 ground 0 0 0 0\n1 road 128 64 128 255\n2 water 0 128 192 255',
        'My classes\nName,Colour\nground,#000000\nroad,#804080\nwater,#0080c0',
        'name,rgb\nground,0,0,0\nroad,128,64,128\nwater,0,128,192',
        '#name,b,g,r\nground,0,0,0\nroad,128,64,128\nwater,192,128,0',
        'name,category,class_color\nground,a,#000000\nroad,a,#804080\nwater,b,#0080c0',
        'name r g b\n' + BY_COLOUR,
        BY_COLOUR.replace('\n', ' 255\n'),
        'ground:0,0,0::\nroad:128,64,128::\nwater:0,128,192::',
        '0 ground (0, 0, 0)\n1 road (128, 64, 128)\n2 water (0, 128, 192)',
    ],
)
def test_class_lists_as_people_write_them(text, new_config, read_back):
    truth = write_set(Path(), lambda x, i: MASK_COLOURS[x])
    cfg = new_config(classes=text)
    assert_same(read_back(cfg), truth)
    assert cfg.dataset.metainfo.classes == NAMES.split()


@pytest.mark.parametrize(
    'text, names',
    [
        ('grade 1\ngrade 2\ngrade 3', ['grade 1', 'grade 2', 'grade 3']),
        ('#my classes\na\nb\nc', ['a', 'b', 'c']),
        ('name,description\na,the rest\nb,"red, 2"\nc,', ['a', 'b', 'c']),
        ('id,category\n0,a\n1,"b, or c"\n2,d', ['a', 'b, or c', 'd']),
        ('0 label\n1 pipe 2"\n2 pipe 4"', ['label', 'pipe 2"', 'pipe 4"']),
        ('wall\npipe 2"\n"pipe 4"""', ['wall', 'pipe 2"', 'pipe 4"']),
        (
            '0 wall\n1 Boeing 737\n2 Airbus 320',
            ['wall', 'Boeing 737', 'Airbus 320'],
        ),
        ('red\nlabel\nblue', ['red', 'label', 'blue']),
        ('Classes:\n\t# note\na\nb\nc', ['a', 'b', 'c']),
        ('label\n0 a\n1 "b, small"\n2 c', ['a', 'b, small', 'c']),
        ('id,name,color\n0,a,red\n1,b,green\n2,c,blue', ['a', 'b', 'c']),
        ('class name\nété\nb\nc', ['été', 'b', 'c']),
        ('id,title\n0,a\n1,b\n2,c', ['a', 'b', 'c']),
        ('title\ntext\nfigure', ['title', 'text', 'figure']),
        ('0 - a\n1 - b - c\n2 - d', ['a', 'b - c', 'd']),
        ('0.0,a\n1.0,b\n2.0,c', ['a', 'b', 'c']),
        ('0 0 0 0 255 a\n1 9 0 0 255 b\n2 0 9 0 255 c', ['a', 'b', 'c']),
        (
            '0 0 0 0 0 0 0 "a a"\n1 9 0 0 0.5 1 1 "b"\n2 0 9 0 1 1 1 "c"',
            ['a a', 'b', 'c'],
        ),
        ('[none]\na\nb', ['[none]', 'a', 'b']),
        ('__ignore__\n_background_\nb\nc', ['_background_', 'b', 'c']),
    ],
)
def test_names_alone(text, names, new_config):
    write_set(Path())
    assert new_config(classes=text).dataset.metainfo.classes == names


@pytest.mark.parametrize(
    'text, message',
    [
        ('a, b, c', 'only one line. Put one class on each line'),
        ('0 a\n1 b\nc', "Line 3 .* 'c', lacks the value"),
        ('id,name,trainId\n7,a,0\n8,b,1', 'several columns for the value'),
        (
            'Boeing 737\nAirbus 320\nEmbraer 175',
            'ends in a number.* --classes-as names',
        ),
        ('label\npipe 2"\npipe 4"', 'has 2 names, and the masks hold 3'),
        ('id,name\n0,a\n,b\n2,c', "Line 3 .* ',b', lacks the value"),
        ('no,name\n0,a\n1,b\n2,c', "what the column 'no' holds"),
        ('[\n"a",\n"b",\n"c"\n]', 'Line 1 .* JSON'),
        ("['a', 'b', 'c']", 'Line 1 .* JSON'),
        ('names:\n- a\n- b\n- c', 'Line 2 .* YAML'),
        (b'PK\x03\x04\xff', 'Line 1 .* workbook'),
        ('a\nb\na', "lists 'a' twice"),
        ('2 a\n1 b\n0 a', "lists 'a' twice"),
        ('a 0 0 0\nb 0 0 1\na 0 0 2', "lists 'a' twice"),
        ('a\nété\nb'.encode('cp1252'), 'Line 2 .* not UTF-8'),
        ('a 0 0 0\nb 0 0 300', 'go up to 255'),
        ('0 a\n1 b\n1 c', '1 stands for two classes'),
        ('\n'.join(f'c{i}' for i in range(5000)), '5,000 classes, .* 4,096'),
    ],
    ids=lambda x: x[:9] if isinstance(x, str) else '',
)
def test_a_bad_class_list_is_named(text, message, new_config):
    write_set(Path())
    with pytest.raises(SystemExit, match=message):
        new_config(classes=text)


def test_a_name_too_many_may_be_a_heading(new_config):
    write_set(Path())
    for text in 'cover\na\nb\nc', 'Land cover\na\nb\nc\nabsent':
        with pytest.raises(SystemExit, match="cover' is a heading"):
            new_config(classes=text)
    cfg = new_config(classes='_background_\nwater\nforest\nroad')
    assert len(cfg.dataset.metainfo.classes) == 4


@pytest.mark.parametrize(
    'meaning, names',
    [
        ('names', ['Tier 2', 'Zone 0', 'Level 1']),
        ('values', ['Tier', 'Zone', 'Level']),
    ],
)
def test_a_number_after_each_name_is_a_question(meaning, names, new_config):
    write_set(Path())
    text = 'Tier 2\nZone 0\nLevel 1'
    with pytest.raises(SystemExit, match=f'--classes-as {meaning}'):
        new_config(classes=text)
    cfg = new_config('--classes-as', meaning, classes=text)
    assert cfg.dataset.metainfo.classes == names


def test_objects_numbers_are_a_question(new_config, read_back):
    def numbered(labels, i):
        cells = np.arange(48, dtype='u2').reshape(6, 8)
        return np.kron(cells * (cells < 12 + i), np.ones((4, 4), 'u2'))

    write_set(Path(), numbered)
    with pytest.raises(SystemExit, match='its objects.* --threshold 1'):
        new_config()
    found = read_back(new_config('--threshold', 1))
    assert np.array_equal(found['3'], numbered(None, 3) > 0)


def test_a_threshold_in_a_config_keeps_white_as_foreground():
    mask = MaskFile(save(Path('a.png'), np.uint8([[0, 100, 200, 255]])), True)
    encoding = Encoding(MASK_COLOURS[:2], threshold=128)
    assert encoding.labels(mask.read().values).tolist() == [0, 0, 1, 1]
