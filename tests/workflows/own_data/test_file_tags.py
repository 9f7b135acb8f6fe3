"""What a file says about itself is believed, and no file is left out."""

from pathlib import Path

import numpy as np
import pytest
import rasterio
from helpers import cli
from mmengine import DATASETS, init_default_scope
from own import QUICK, photo, save, stripes
from PIL import features
from scenes import PLACE, read_tiff, save_tiff

TWO_STEPS = [*QUICK, 'train_cfg.max_iters=2', 'train_dataloader.batch_size=2']
TRAINED = 'work_dirs/my/iter_2.pth'


def write(as_mask=lambda x: x, classes=3, **profile):
    truth = {f'{i}': stripes(i, classes) for i in range(5)}
    for name, labels in truth.items():
        image = photo(labels, int(name))
        save_tiff(Path(f'images/{name}.tif'), image, **PLACE)
        save_tiff(
            Path(f'masks/{name}.tif'), as_mask(labels), **PLACE | profile
        )
    return truth


@pytest.mark.parametrize(
    'dtype, nodata', [('i2', -9999), ('f4', np.nan), ('u1', 9), ('f4', -3e38)]
)
def test_a_masks_nodata_is_unlabelled(dtype, nodata, new_config, read_back):
    is_missing = np.arange(32) < 6
    truth = write(
        lambda x: np.where(is_missing, nodata, x.astype(dtype)).astype(dtype),
        nodata=nodata,
    )
    cfg = new_config()
    assert len(cfg.dataset.metainfo.classes) == 3
    expected = np.where(is_missing, 255, truth['1'])
    assert np.array_equal(read_back(cfg)['1'], expected)


def test_one_masks_nodata_does_not_decide_for_all(new_config):
    save_tiff(Path('masks/3.tif'), write()['3'], nodata=0, **PLACE)
    with pytest.raises(SystemExit, match='3.tif tags 0 as .* --ignore none'):
        new_config()
    assert len(new_config('--ignore', 'none').classes) == 3


def test_a_mask_that_lies_elsewhere_is_refused(new_config):
    write(transform=PLACE['transform'] * rasterio.Affine.translation(10, 0))
    with pytest.raises(SystemExit, match='0.tif lies 10 pixels off its image'):
        new_config()


def test_a_mask_of_two_bits_is_its_stored_values(new_config, read_back):
    truth = write(nbits=2)
    cfg = new_config()
    assert cfg.dataset.metainfo.classes == ['0', '1', '2']
    assert np.array_equal(read_back(cfg)['2'], truth['2'])


@pytest.mark.parametrize(
    'values, profile',
    [
        (np.int32([0, 70_000, 111_000]), {}),
        (np.int16([-1, 0, 1]), {}),
        (np.uint8([0, 1]), dict(nbits=1)),
    ],
)
def test_predicted_masks_have_the_users_values(values, profile, new_config):
    write(lambda x: values[x], len(values), **profile)
    new_config('--ignore', 'none')
    cli('train', 'my.py', *TWO_STEPS)
    cli('predict', TRAINED, 'images/0.tif')
    labels = read_tiff('predictions/labels/0.tif')
    assert np.array_equal(read_tiff('predictions/masks/0.tif'), values[labels])


def test_masks_that_number_their_own_classes_go_by_name(new_config):
    names, truth = np.array(['_background_', 'cat', 'dog']), []
    for i in range(6):
        kept = np.uint8([[0, 1, 2], [0, 2], [0, 1]][i % 3])
        truth.append(kept[own := stripes(i, len(kept))])
        save(Path(f'd/{i}_json/img.png'), photo(truth[i], i))
        save(Path(f'd/{i}_json/label.png'), own)
        Path(f'd/{i}_json/label_names.txt').write_text('\n'.join(names[kept]))
    cfg = new_config(folders=['d'])
    assert cfg.dataset.metainfo.classes == names.tolist()
    init_default_scope('mmseg')
    settings = dict(pipeline=cfg.train_pipeline[:2], exclude=None)
    dataset = DATASETS.build(cfg.train_dataloader.dataset | settings)
    assert np.array_equal([dataset[i]['gt_seg_map'] for i in range(6)], truth)


def test_every_format_is_read_or_named(new_config):
    kinds = ['png', 'tga', 'jp2', *['avif'] * features.check('avif')]
    for i, kind in enumerate(kinds * 2):
        save(Path(f'pets/{kind}/{i}.{kind}'), photo(stripes(i), i))
    Path('pets/png/a.heic').write_bytes(bytes(99))
    with pytest.raises(SystemExit, match='a.heic'):
        new_config(folders=['pets'])
    Path('pets/png/a.heic').unlink()
    assert new_config(folders=['pets']).classes == sorted(kinds)


def test_any_georeferenced_image_gets_labels_in_its_place(new_config):
    write()
    new_config()
    cli('train', 'my.py', *TWO_STEPS)
    image = photo(stripes(0))
    save(Path('new/photo.jpg'), image)
    Path('new/photo.jgw').write_text('2\n0\n0\n-2\n300001\n2799999\n')
    size = 'JP2OpenJPEG', 32, 24, 3
    with rasterio.open(
        'new/a.jp2', 'w', *size, dtype='uint8', **PLACE
    ) as file:
        file.write(image.transpose(2, 0, 1))
    cli('predict', TRAINED, 'new')
    for name in 'photo', 'a':
        with rasterio.open(f'predictions/labels/{name}.tif') as file:
            assert file.transform == PLACE['transform']
