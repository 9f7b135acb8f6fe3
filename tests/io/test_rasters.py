"""Windows and bands of a file, however it was saved."""

import os
import struct
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
import rasterio
from own import MASK_COLOURS, photo, save, tagged, with_palette
from PIL import Image
from rasterio.enums import ColorInterp
from scenes import PLACE, patches, save_tiff

from mmdicattn.io import cache, reader
from mmdicattn.io.encoding import Encoding
from mmdicattn.io.labels import Labels
from mmdicattn.io.raster import Raster, ReadOptions
from mmdicattn.io.reader import open_image
from mmdicattn.seg import LoadCrop, LoadImage, Resize

LABELS = patches((70, 90))
RGB = photo(LABELS)
WINDOW = np.s_[11:50, 23:81]
TILED = dict(tiled=True, blockxsize=16, blockysize=16)


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def bands(count, dtype):
    values = np.random.default_rng(0).uniform(1, 120, (70, 90, count))
    return values.astype(dtype)


def raster(path, options, cached=False):
    return Raster(open_image(path, cached), options)


def own(values, **more):
    count = len(more.get('bands') or values[0, 0])
    return ReadOptions(dtype=values.dtype.name, fill=[-5] * count, **more)


def sample(image, mask, **encoding):
    paths = dict(img_path=str(image), seg_map_path=str(mask), seg_fields=[])
    return dict(paths, mask_encoding=Encoding(MASK_COLOURS, **encoding))


@pytest.mark.parametrize(
    'profile',
    [
        {},
        TILED,
        dict(compress='lzw', blockysize=7),
        dict(interleave='band', bigtiff='yes', compress='deflate'),
        dict(endianness='big', photometric='minisblack'),
        dict(endianness='big', bigtiff='yes'),
    ],
    ids=str,
)
def test_a_tiffs_window_is_read_without_decoding_the_file(profile):
    path = save_tiff(Path('a.tif'), RGB, **profile)
    with mock.patch.object(Image, 'open', side_effect=AssertionError):
        values, missing = raster(path, ReadOptions()).read(WINDOW)
    assert np.array_equal(values[..., ::-1], RGB[WINDOW]) and missing is None


@pytest.mark.parametrize('dtype', ['u1', 'u2', 'i2', 'i4', 'f4', 'f8'])
@pytest.mark.parametrize('count', [1, 2, 5, 130])
def test_bands_keep_their_order_and_values(count, dtype):
    values = bands(count, dtype)
    path = save_tiff(Path('a.tif'), values, **TILED)
    found = raster(path, own(values)).read(WINDOW).values
    assert found.dtype == np.float32
    assert np.array_equal(found, values[WINDOW].astype('f4'))


def test_any_number_of_bands_is_resized_as_each_alone():
    values = bands(300, 'f4')
    resized = Resize(scale_factor=0.5)(dict(img=values))['img']
    for band in 0, 128, 299:
        expected = cv2.resize(values[..., band], (45, 35))
        np.testing.assert_allclose(resized[..., band], expected, rtol=1e-5)


def test_bands_are_picked_for_a_picture_or_as_they_are():
    values = bands(6, 'u1')
    path = save_tiff(Path('a.tif'), values)
    with pytest.raises(ValueError, match='a.tif has 6 bands.* --bands'):
        raster(path, ReadOptions())
    bgr = raster(path, ReadOptions(bands=[4, 3, 1])).read().values
    assert np.array_equal(bgr, values[..., [0, 2, 3]])
    found = raster(path, own(values, bands=[6, 2])).read().values
    assert np.array_equal(found, values[..., [5, 1]])
    with pytest.raises(ValueError, match='6 bands, and so no band 7'):
        raster(path, ReadOptions(bands=[7]))
    with pytest.raises(ValueError, match='6 bands, and the model takes 4'):
        raster(path, own(values[..., :4]))
    with pytest.raises(ValueError, match='uint8 values.* trained on float32'):
        raster(path, own(values.astype('f4')))


def test_a_png_gives_its_own_bands_too():
    deep = bands(4, 'u2') * 500
    cv2.imwrite('a.png', deep[..., [2, 1, 0, 3]])
    found = raster(Path('a.png'), own(deep, bands=[1, 2, 3, 4])).read().values
    assert np.array_equal(found, deep)


def test_alpha_is_told_from_a_band_by_the_tags():
    values = bands(4, 'u1')
    values[:9, :, 3] = 0
    alpha = save_tiff(
        Path('alpha.tif'), values, photometric='rgb', alpha='yes'
    )
    band = save_tiff(Path('band.tif'), values, photometric='rgb')
    found, missing = raster(alpha, own(values[..., :3])).read()
    assert np.array_equal(missing, values[..., 3] == 0)
    assert np.array_equal(found[9:], values[9:, :, :3])
    for path, picked in (band, None), (alpha, [1, 2, 3, 4]):
        found, missing = raster(path, own(values, bands=picked)).read()
        assert np.array_equal(found, values) and missing is None
    with pytest.raises(ValueError, match='has 4 bands.* --bands 1 2 3'):
        raster(band, ReadOptions())
    bgr = raster(band, ReadOptions(bands=[1, 2, 3])).read().values
    assert np.array_equal(bgr, values[..., 2::-1])

    # ExtraSamples becomes a tag without a meaning.
    entry, other = (struct.pack('<HHI', tag, 3, 1) for tag in (338, 337))
    band.write_bytes(band.read_bytes().replace(entry, other))
    with pytest.raises(
        ValueError, match='do not say.* --bands 1 2 3 4 to use'
    ):
        raster(band, own(values))


@pytest.mark.parametrize(
    'dtype, nodata', [('i2', -9999), ('f4', np.nan), ('f4', -3e38), ('u2', 0)]
)
def test_nodata_is_filled_and_unlabelled(dtype, nodata):
    values = bands(2, dtype)
    values[:9], values[20, 30, 0] = nodata, nodata
    path = save_tiff(Path('a.tif'), values, nodata=nodata)
    steps = LoadCrop((70, 90), **vars(own(values)))
    found = steps(sample(path, save(Path('m.png'), LABELS)))
    assert (found['img'][:9] == -5).all() and (
        found['gt_seg_map'][:9] == 255
    ).all()
    assert found['img'][20, 30].tolist() == [
        -5 if nodata else 0,
        values[20, 30, 1],
    ]
    assert np.array_equal(found['gt_seg_map'][9:], LABELS[9:])


@pytest.mark.parametrize(
    'write, encoding',
    [
        (lambda x: save_tiff(x, LABELS, **TILED), {}),
        *[
            (lambda x, t=t: save_tiff(x, LABELS.astype(t)), {})
            for t in ('f4', 'f8', 'i8')
        ],
        (
            lambda x: save_tiff(x, LABELS * np.uint16(300)),
            dict(values=[0, 300, 600]),
        ),
        (lambda x: save_tiff(x, MASK_COLOURS[LABELS]), dict(form='colours')),
        (lambda x: save(x, with_palette(LABELS)), dict(form='colours')),
        (lambda x: save(x, with_palette(LABELS)), dict(form='palette')),
    ],
)
def test_a_tiff_masks_window_is_read_without_decoding_it(write, encoding):
    info = sample('a.png', write(Path('m.tif')), **encoding)
    with mock.patch.object(Image, 'open', side_effect=AssertionError):
        labels = Labels(dict(info, ori_shape=LABELS.shape)).read(WINDOW)
    assert np.array_equal(labels, LABELS[WINDOW])


@pytest.mark.parametrize('scale', [0.5, 1, 2])
def test_a_crops_labels_lie_on_its_pixels(scale):
    np.random.seed(0)
    info = sample(
        save(Path('a.png'), LABELS * 100), save(Path('m.png'), LABELS)
    )
    for _ in range(5):
        found = LoadCrop((16, 24), scale, (0.9, 1.1))(
            dict(info, seg_fields=[])
        )
        assert found['img'].shape == (16, 24, 3)
        shown = np.round(found['img'][..., 0] / 100)
        assert (shown == found['gt_seg_map']).mean() > 0.85
    small = LoadCrop((500, 24), scale)(dict(info, seg_fields=[]))
    assert small['gt_seg_map'].shape == (70 * scale, 24)


def test_crops_decode_a_png_once_until_it_changes(monkeypatch):
    monkeypatch.setattr(cache, 'MIN_PIXELS', 100)
    image = save(Path('a.png'), RGB, **tagged(3))
    info = sample(image, save(Path('m.png'), LABELS), exif='stored')

    def crop():
        return LoadCrop((70, 90))(dict(info, seg_fields=[]))

    crop()
    with mock.patch(
        'PIL.ImageFile.ImageFile.load', side_effect=AssertionError
    ):
        found = crop()
    assert np.array_equal(found['img'], RGB[::-1, ::-1, ::-1])
    assert np.array_equal(found['gt_seg_map'], LABELS[::-1, ::-1])
    found['img'][:] = 0  # Later steps may write in place.
    os.utime(save(image, 255 - RGB), (1, 1))
    assert np.array_equal(crop()['img'], 255 - RGB[..., ::-1])


def test_a_nearly_full_disk_is_left_alone(monkeypatch, tmp_path):
    monkeypatch.setattr(cache, '_SPARE_BYTES', 10 * 2**30)
    monkeypatch.setattr(cache, 'MIN_PIXELS', 100)
    monkeypatch.setenv('XDG_CACHE_HOME', str(tmp_path / 'cache'))
    monkeypatch.setattr(
        'shutil.disk_usage', lambda _: mock.Mock(total=1e9, free=1e7)
    )
    with pytest.warns(UserWarning, match='is full'):
        cached = raster(save(Path('a.png'), RGB), ReadOptions(), cached=True)
        assert np.array_equal(cached.read(WINDOW)[0], RGB[WINDOW][..., ::-1])
    assert not list(Path('cache/mmdicattn').iterdir())


@pytest.mark.parametrize('count, nodata', [(6, None), (4, 121)])
def test_alpha_counts_beside_more_bands_or_a_nodata_value(count, nodata):
    values = bands(count, 'u1')
    values[:9, :, -1] = 0
    size = dict(height=70, width=90, count=count, dtype='uint8', **PLACE)
    with rasterio.open('a.tif', 'w', nodata=nodata, **size) as file:
        file.colorinterp = [*file.colorinterp[:-1], ColorInterp.alpha]
        file.write(values.transpose(2, 0, 1))
    missing = raster(Path('a.tif'), own(values[..., :-1])).read().is_missing
    assert np.array_equal(missing, values[..., -1] == 0)
    with pytest.raises(ValueError, match='beside one tagged as transparency'):
        raster(Path('a.tif'), own(values))


def test_a_thumbnail_or_a_mask_is_no_second_page():
    small = dict(save_all=True, append_images=[Image.fromarray(RGB[:9, :9])])
    slide, masked = save(Path('a.tif'), RGB, **small), Path('b.tif')
    with rasterio.open(save_tiff(masked, RGB, **PLACE), 'r+') as file:
        file.write_mask(LABELS > 0)
    with mock.patch.object(Image, 'open', side_effect=AssertionError):
        assert np.array_equal(
            raster(slide, ReadOptions()).read().values[..., ::-1], RGB
        )
        missing = raster(masked, ReadOptions()).read().is_missing
    assert np.array_equal(missing, LABELS == 0)


def test_bad_files_are_named_with_their_causes():
    data = save_tiff(Path('cut.tif'), RGB, **TILED).read_bytes()
    Path('cut.tif').write_bytes(data[:-4000])
    Path('stub.tif').write_bytes(data[:6])
    Path('a b.MP4').write_bytes(b'\0\0\0\x18ftypmp42' + bytes(99))
    save_tiff(Path('long.tif'), np.zeros((1, 2**20 + 1), 'u1'), compress='lzw')
    for name, cause in [
        ('cut.tif', 'cannot be read as an image'),
        ('stub.tif', 'cannot be read as an image'),
        ('a b.MP4', "is a video.* ffmpeg -i 'a b.MP4' frames/"),
        ('long.tif', 'is 1048577x1, past the limit of 1,048,576'),
    ]:
        with pytest.raises(ValueError, match=f'{name} {cause}'):
            LoadImage()(dict(img_path=name))


def test_threads_leave_pillows_limit_as_it_was():
    limit, path = Image.MAX_IMAGE_PIXELS, save(Path('a.png'), RGB)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda x: open_image(x).read(), [path] * 200))
    assert limit == Image.MAX_IMAGE_PIXELS is not None


def test_a_compressed_strip_is_decoded_once_or_refused_at_once(monkeypatch):
    monkeypatch.setattr(cache, 'MIN_PIXELS', 100)
    path = save_tiff(Path('a.tif'), RGB, compress='lzw', blockysize=70)
    open_image(path, cached=True).read(WINDOW)
    with mock.patch.object(reader, 'spans', side_effect=AssertionError):
        values, _ = open_image(path, cached=True).read(WINDOW)
    assert np.array_equal(values, RGB[WINDOW])
    size = dict(height=20_000, width=20_000, count=3, dtype='uint8', **PLACE)
    layout = dict(compress='lzw', blockysize=20_000, sparse_ok=True)
    rasterio.open('b.tif', 'w', **size, **layout).close()
    with pytest.raises(ValueError, match='b.tif is stored in blocks of 1.1'):
        open_image('b.tif')


def test_the_depth_in_a_files_tag_is_believed():
    deep = np.round(RGB * (16383 / 255)).astype('u2')
    tagged_file = save_tiff(Path('a.tif'), deep, nbits=14)
    found = raster(tagged_file, ReadOptions(bits=16)).read().values
    assert np.array_equal(found[..., ::-1], RGB)
    with pytest.raises(ValueError, match='14-bit data.* --image-bits'):
        raster(save_tiff(Path('b.tif'), deep), ReadOptions()).read()
