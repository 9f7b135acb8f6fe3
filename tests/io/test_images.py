"""An image gives the same pixels, however it was saved."""

import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from own import photo, save, stripes, tagged
from PIL import Image, ImageFile, ImageOps

from mmdicattn.io.reader import apply_orientation, open_image, undo_orientation
from mmdicattn.seg import LoadImage

RGB = photo(stripes(0))
GREY = RGB[..., 0]


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def load(path, **settings):
    return LoadImage(**settings)(dict(img_path=str(path)))['img'][..., ::-1]


@pytest.mark.parametrize(
    'name, image, expected',
    [
        ('a.PNG', RGB, RGB),
        ('a.bmp', RGB, RGB),
        ('a.png', np.dstack([RGB, GREY]), RGB),
        ('a.tif', Image.fromarray(RGB).convert('CMYK'), RGB),
        ('a.png', GREY, GREY),
        ('a.png', np.dstack([GREY, RGB[..., 1]]), GREY),
        ('a.gif', GREY, GREY),
        ('a.png', GREY.astype('u2') * 257, GREY),
        ('a.TIFF', GREY.astype('>u2') * 257, GREY),
        ('a.tif', GREY.astype('i4') * 257, GREY),
    ],
    ids=lambda x: x if isinstance(x, str) else '',
)
def test_every_mode_gives_the_same_pixels(name, image, expected):
    actual = load(save(Path(name), image))
    assert actual.shape == RGB.shape
    assert (actual == np.atleast_3d(expected)).all()


def test_jpeg_is_read_as_opencv_reads_it_also_in_cmyk():
    save(Path('a.jpg'), RGB, quality=100, subsampling=0)
    save(Path('b.jpg'), Image.fromarray(RGB).convert('CMYK'), quality=100)
    theirs = cv2.imread('a.jpg')[..., ::-1].astype(int)
    assert np.abs(load('a.jpg') - theirs).max() <= 1
    assert np.abs(load('b.jpg') - RGB.astype(int)).max() <= 3


@pytest.mark.parametrize('name', ['a.png', 'a.tif'])
def test_twelve_bits_in_sixteen_need_the_option(name):
    deep = np.round(RGB * (4095 / 255)).astype('u2')
    cv2.imwrite(name, deep[..., ::-1])
    with pytest.raises(ValueError, match=f'{name} .*12-bit.*--image-bits'):
        load(name)
    assert (load(name, bits=12) == RGB).all()
    assert (open_image(Image.open(name)).read()[0] == deep).all()
    stream = io.BytesIO(Path(name).read_bytes())
    assert (open_image(Image.open(stream)).read()[0] == deep >> 8).all()
    with pytest.raises(ValueError, match='more than the 10 bits'):
        load(name, bits=10)


@pytest.mark.parametrize('name', ['a.png', 'a.tif'])
@pytest.mark.parametrize('orientation', range(1, 9))
def test_exif_is_applied_as_pillow_applies_it(orientation, name):
    save(Path('b.png'), RGB, **tagged(orientation))
    shown = np.array(ImageOps.exif_transpose(Image.open('b.png')))
    assert (load(save(Path(name), RGB, **tagged(orientation))) == shown).all()
    for source in name, io.BytesIO(Path(name).read_bytes()):
        assert (open_image(Image.open(source)).read()[0] == shown).all()
    assert (apply_orientation(RGB, orientation) == shown).all()
    assert (undo_orientation(shown, orientation) == RGB).all()


def test_a_bad_image_is_named_with_its_cause():
    data = save(Path('cut.jpg'), RGB).read_bytes()
    Path('cut.jpg').write_bytes(data[:-60])
    Path('empty.png').touch()
    save(Path('float.tif'), GREY / np.float32(255))
    pages = dict(save_all=True, append_images=[Image.fromarray(RGB)])
    save(Path('stack.tif'), RGB, **pages)
    for name, cause in [
        ('cut.jpg', 'truncated'),
        ('empty.png', 'it is empty'),
        ('float.tif', 'floating-point'),
        ('stack.tif', 'stack of pages'),
        ('gone.png', 'missing'),
    ]:
        with pytest.raises(ValueError, match=f'{name} .*{cause}'):
            load(name)


def test_a_huge_image_is_refused_before_decoding(monkeypatch):
    data = save(Path('a.png'), GREY).read_bytes()
    header = b'IHDR' + struct.pack('>II', 20_000, 20_000) + data[24:29]
    check = struct.pack('>I', zlib.crc32(header))
    Path('a.png').write_bytes(data[:12] + header + check + data[33:])
    monkeypatch.delattr(ImageFile.ImageFile, 'load')
    with pytest.raises(ValueError, match='a.png is 20000x20000, past the'):
        load('a.png')
