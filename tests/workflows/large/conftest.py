from pathlib import Path

import numpy as np
import pytest
from helpers import cli, forget_runners
from own import photo, save
from scenes import PLACE, patches, save_tiff

ONE_PROCESS = [f'{x}_dataloader.num_workers=0' for x in ('train', 'val')]


def train(name, *flags, steps=60):
    """Train on NAME/images and NAME/masks, into NAME.py and NAME.pth."""
    folders = f'{name}/images', f'{name}/masks'
    cli('new-config', *folders, '--out', f'{name}.py', '--model', 'xs', *flags)
    options = [f'train_cfg.max_iters={steps}', 'param_scheduler.0.end=5']
    options += ['train_dataloader.batch_size=4', *ONE_PROCESS]
    cli('train', f'{name}.py', '--cfg-options', *options)
    Path(f'{name}.pth').symlink_to(f'work_dirs/{name}/iter_{steps}.pth')
    forget_runners()


def five_bands(labels, seed):
    """Only the last band tells the classes apart."""
    values = np.random.default_rng(seed).normal(900, 50, (*labels.shape, 5))
    values[..., 4] += 3000.0 * labels
    return values.astype(np.uint16)


@pytest.fixture(scope='session')
def models(tmp_path_factory):
    """A pyramid for colour scenes, and a ViT for five bands, at scale 1."""
    folder = tmp_path_factory.mktemp('large')
    for seed in range(4):
        labels = patches((150, 170), seed)
        save(folder / f'rgb/images/{seed}.png', photo(labels, seed))
        save(folder / f'rgb/masks/{seed}.png', labels * 10)
        bands = five_bands(labels, seed)
        save_tiff(folder / f'bands/images/{seed}.tif', bands, **PLACE)
        save_tiff(folder / f'bands/masks/{seed}.tif', labels)
    truth = patches((500, 620), 9)
    image = photo(truth)
    image[:40, :70] = 0
    save_tiff(folder / 'scene/images/a.tif', image, nodata=0, **PLACE)
    save(folder / 'scene/masks/a.png', truth * 10)
    save_tiff(folder / 'bands.tif', five_bands(truth, 9), **PLACE)
    np.save(folder / 'truth.npy', truth)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        train('rgb', '--scale', 1, '--crop', 64, '--backbone', 'pyramid')
        train('bands', '--scale', 1, '--crop', 32, steps=100)
    return folder


@pytest.fixture
def trained_at_scale(models, monkeypatch):
    monkeypatch.chdir(models)
    return np.load('truth.npy')


@pytest.fixture(name='train')
def train_in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return train
