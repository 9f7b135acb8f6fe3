"""What new-config and check-data make of large and multi-band images."""

from pathlib import Path

import numpy as np
import pytest
from helpers import cli
from own import QUICK, photo, save
from PIL import Image
from scenes import patches, save_tiff

from mmdicattn import export
from mmdicattn.io import tiles
from mmdicattn.workflows.predict import predict

TWO_STEPS = [*QUICK, 'train_cfg.max_iters=2', 'train_dataloader.batch_size=2']


def write(count, dtype, gain=1, shape=(32, 40), folder='images', **profile):
    """Write a set whose band i has about the mean ``10 * i * gain``."""
    images = {}
    for seed in range(5):
        labels = patches(shape, seed, size=8)
        noise = np.random.default_rng(seed).normal(0, 2, (*shape, count))
        values = (gain * (noise + 10 * np.arange(1, count + 1))).astype(dtype)
        if 'nodata' in profile:
            values[:9] = profile['nodata']
        save_tiff(Path(f'{folder}/{seed}.tif'), values, **profile)
        save(Path(f'masks/{seed}.png'), labels)
        images[seed] = values[9:] if 'nodata' in profile else values
    return np.concatenate([*images.values()]).reshape(-1, count).astype(float)


@pytest.mark.parametrize(
    'count, dtype, gain, profile',
    [
        (4, 'u1', 1, dict(photometric='rgb')),
        (12, 'u2', 40, {}),
        (3, 'u2', 40, {}),
        (1, 'f4', 1e-4, dict(nodata=np.nan)),
        (2, 'i2', -9, dict(nodata=-9999)),
    ],
)
def test_every_band_reaches_the_model_normalised(
    new_config, count, dtype, gain, profile
):
    pixels = write(count, dtype, gain, **profile)
    cfg = new_config()
    assert cfg.model.backbone.in_channels == count
    preprocessor = cfg.model.data_preprocessor
    assert preprocessor.mean == pytest.approx(pixels.mean(0), rel=1e-4)
    assert preprocessor.std == pytest.approx(pixels.std(0), rel=1e-4)
    cli('check-data', 'my.py')
    cli('train', 'my.py', *TWO_STEPS)
    rows = predict('work_dirs/my/iter_2.pth', 'images')
    labels = np.array(Image.open(rows[0]['labels']))
    assert (labels == 255).sum() == (9 * 40 if 'nodata' in profile else 0)


def test_bands_are_picked_and_the_weights_can_be_fine_tuned(new_config):
    pixels = write(6, 'u2')
    cfg = new_config('--bands', 5, 2)
    assert cfg.mean == pytest.approx(pixels.mean(0)[[4, 1]], rel=1e-4)
    cli('train', 'my.py', *TWO_STEPS)
    cli('inspect', 'work_dirs/my/iter_2.pth', 'images/0.tif')
    again = (
        'images',
        'masks',
        '--from',
        'work_dirs/my/iter_2.pth',
        '--out',
        'b.py',
    )
    with pytest.raises(SystemExit, match='on 2 bands, .* read as 6 bands'):
        cli('new-config', *again)
    cli('new-config', *again, '--bands', 5, 2)


def test_bands_in_another_order_are_another_model(new_config):
    write(3, 'u1')
    new_config()
    cli('train', 'my.py', *TWO_STEPS)
    new_config('--bands', 3, 2, 1, '--overwrite')
    with pytest.raises(SystemExit, match='another run: it read other bands'):
        cli('train', 'my.py', '--resume', *TWO_STEPS)
    with pytest.raises(SystemExit, match=r'on the bands \[1, 2, 3\]'):
        cli('test', 'my.py', 'work_dirs/my/iter_2.pth', *QUICK)


def test_a_classifier_takes_bands_also_as_onnx(new_config):
    for name, gain in ('low', 1), ('high', 3):
        write(5, 'u2', gain, folder=f'classes/{name}')
    new_config(folders=['classes'])
    cli('train', 'my.py', *TWO_STEPS)
    graph = export(
        'work_dirs/my/my.py', checkpoint := 'work_dirs/my/iter_2.pth'
    )
    rows, expected = predict(graph, 'classes'), predict(checkpoint, 'classes')
    assert rows == [pytest.approx(row, abs=2e-4) for row in expected]


def test_more_bands_than_opencv_resizes_need_a_scale(new_config):
    write(130, 'u2')
    with pytest.raises(SystemExit, match='128 bands at most.* --scale'):
        new_config()
    new_config('--scale', 0.8)
    cli('train', 'my.py', *TWO_STEPS)


@pytest.mark.parametrize('count, dtype', [(3, 'u2'), (3, 'i2'), (1, 'i2')])
def test_a_few_bright_pixels_do_not_make_a_picture(new_config, count, dtype):
    write(count, dtype, 40)
    values = np.full((32, 40, count), 500, dtype)
    values[0, 0] = 17_000
    save_tiff(Path('images/0.tif'), values)
    assert new_config().test_pipeline[0].dtype == np.dtype(dtype).name
    cli('check-data', 'my.py')


def test_files_that_disagree_are_named(new_config):
    write(5, 'u2')
    save_tiff(Path('images/3.tif'), np.ones((32, 40, 6), 'u2'))
    with pytest.raises(SystemExit, match='0.tif has 5 bands.*3.tif has 6'):
        new_config()


def test_an_alpha_band_that_looks_like_data_is_a_question(new_config):
    write(4, 'u1', photometric='rgb', alpha='yes')
    with pytest.raises(SystemExit, match='--bands 1 2 3 4 to use it'):
        new_config()
    assert 'in_channels' not in new_config('--bands', 1, 2, 3).model.backbone


def test_large_images_are_told_of_the_scale(new_config, capsys):
    write(3, 'u1', shape=(200, 240))
    new_config('--crop', 32)
    assert 'shrinks them 4.2 times' in (text := capsys.readouterr().out)
    assert '--scale 1' in text


def test_a_file_in_many_chunks_is_surveyed_and_checked_whole(
    new_config, monkeypatch
):
    def strips(shape, *_, **__):
        starts = range(0, shape[0], 8)
        return [(slice(y, y + 8), tiles.whole(shape)[1]) for y in starts]

    monkeypatch.setattr('mmdicattn.io.reader.chunks', strips)
    colours = np.uint8([[0, 0, 0], [9, 9, 9], [200, 0, 0], [0, 200, 0]])
    labels = np.arange(3).repeat(8)[:, None].repeat(32, 1)
    for seed, name in enumerate('abc'):
        save_tiff(Path(f'images/{name}.tif'), photo(labels, seed))
        save_tiff(Path(f'masks/{name}.tif'), colours[labels])
    cfg = new_config('--scale', 1)
    assert [row[1] for row in cfg.classes] == [*map(tuple, colours[:3])]
    labels[-1, -1] = 3
    save_tiff(Path('masks/b.tif'), colours[labels])
    with pytest.raises(SystemExit, match='has a problem'):
        cli('check-data', 'my.py')
