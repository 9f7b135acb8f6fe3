"""Every example of the manual runs as it is typed, on tiny data.

The models have their real size, but for pretrained encoders, and the runs are
shortened.
"""

import glob
import re
import shlex
import sys
from pathlib import Path
from string import Template

import clouds
import h5py
import numpy as np
import own
import pytest
import sources
from encoders import save_encoder
from helpers import (
    CONFIGS,
    ROOT,
    TOOLS,
    cli,
    forget_runners,
    run,
    write_ade20k,
    write_cifar10,
    write_coco,
)
from mmengine.runner import Runner

from mmdicattn.workflows.new_config import encoder, schedule
from mmdicattn.workflows.new_config.speed import Speed

BLOCK = re.compile(r'^```(bash|python)\n(.*?)^```', re.MULTILINE | re.DOTALL)
PAGES = {
    path.stem: blocks
    for path in [ROOT / 'README.md', *sorted(ROOT.glob('docs/*.md'))]
    if (blocks := BLOCK.findall(path.read_text()))
}
# A reader of these pages has already typed a command of another.
BEFORE = dict.fromkeys(
    ['api', 'export'], 'mmdicattn train pyramid_dicattn_camvid'
)
# These commands would run many models, or each many times.
FEWER = dict(
    benchmark='--repeats 1 --time-limit 1 --inference-only',
    reproduce='--schedule smoke --rows vit_dicattn_cifar10 --lrs 1e-3',
)
DUBAI_COLOURS = np.uint8([[60, 16, 152], [132, 41, 246], [110, 193, 228]])


def write_camvid(root):
    for split, seeds in dict(train=range(4), val=[4, 5], test=[6, 7]).items():
        for seed in seeds:
            labels = own.stripes(seed).repeat(5, 0).repeat(5, 1)
            own.save(root / split / f'{seed}.png', own.photo(labels, seed))
            labels[0] = 11
            own.save(root / f'{split}annot' / f'{seed}.png', labels)


def write_dubai(root):
    for part in range(1, 10):
        labels = own.stripes(part).repeat(5, 0).repeat(5, 1)
        mask = DUBAI_COLOURS[labels]
        mask[0], mask[1] = 0x9B, 0
        name = f'image_part_00{part}'
        own.save(root / f'Tile 1/images/{name}.jpg', own.photo(labels, part))
        own.save(root / f'Tile 1/masks/{name}.png', mask)


def write_modelnet40(root):
    root.mkdir()
    points = np.random.default_rng(0).normal(size=(4, 1024, 3))
    for split in ('train', 'test'):
        with h5py.File(root / f'ply_data_{split}0.h5', 'w') as file:
            file.update(data=points.astype('f4'), label=np.arange(4)[:, None])


@pytest.fixture(scope='module')
def files(tmp_path_factory):
    """All the files that the manual takes its reader to have."""
    from mmdet.datasets import CocoDataset

    root = tmp_path_factory.mktemp('reader')
    write_ade20k(root / 'data/ade/ADEChallengeData2016')
    write_camvid(root / 'data/CamVid')
    write_cifar10(root / 'data/cifar10')
    write_coco(root / 'data/coco', CocoDataset.METAINFO['classes'])
    write_dubai(root / 'data/dubai')
    write_modelnet40(root / 'data/modelnet40_ply_hdf5_2048')
    own.write_set(root)
    for name in ('photo.jpg', 'photos/street.jpg'):
        own.save(root / name, own.photo(own.stripes(0)))
    clouds.write_shapes(root / 'my_clouds')
    (root / 'chair.off').symlink_to(next(root.glob('my_clouds/*/*/*.off')))
    sources.save_dinov2(root / 'facebook/dinov2-small', num_hidden_layers=6)
    return [*root.iterdir(), CONFIGS, TOOLS]


def keep_size(dataset):
    """Skip DETR's enlargement, after which a step needs some 20 GB."""
    same = dict(type='Resize', scale_factor=1.0)
    dataset.pipeline = [
        same if step.type in ('Resize', 'RandomChoice') else step
        for step in dataset.pipeline
    ]


def shorten(cfg):
    """Take one step, and save it under the name of the whole run's last."""
    for split in ('train', 'val', 'test'):
        if loader := cfg.get(f'{split}_dataloader'):
            loader.update(num_workers=0, persistent_workers=False)
            loader.batch_size = min(loader.get('batch_size', 1), 2)
            loader.num_batch_per_epoch = 1
            if cfg.default_scope == 'mmdet':
                keep_size(loader.dataset)
    if loop := cfg.get('train_cfg'):
        unit = 'iter' if 'max_iters' in loop else 'epoch'
        name = f'{unit}_{loop[f"max_{unit}s"]}.pth'
        cfg.default_hooks.checkpoint.filename_tmpl = name
        loop.update({f'max_{unit}s': 1, 'val_interval': 1})
    cfg.param_scheduler = None
    return cfg


@pytest.fixture(autouse=True)
def reader(files, tmp_path, monkeypatch):
    for path in files:
        (tmp_path / path.name).symlink_to(path)
    monkeypatch.chdir(tmp_path)
    save_encoder(tmp_path / 'tiny')
    tiny = encoder.find_source('tiny')  # It stands for every download.
    monkeypatch.setattr(encoder, 'find_source', lambda _: tiny)
    monkeypatch.setattr(
        schedule, 'measure_speed', lambda *_: Speed(1, 1, 1, 1)
    )
    build = Runner.from_cfg.__func__
    shortened = classmethod(lambda kind, cfg: build(kind, shorten(cfg)))
    monkeypatch.setattr(Runner, 'from_cfg', shortened)


def commands(block):
    """Yield each command's words, with its variables and globs expanded."""
    variables = {}
    for line in block.replace('\\\n', '').splitlines():
        words = shlex.split(Template(line).substitute(variables), True)
        if words and '=' in words[0]:
            variables.update([words[0].split('=')])
        elif words:
            yield [name for x in words for name in glob.glob(x) or [x]]


def run_command(words):
    match words:
        case ['mmdicattn', command, *rest]:
            cli(command, *rest, *FEWER.get(command, '').split())
        case ['tools/dist_train.sh', config, _, *flags]:
            cli('train', config, *flags)  # tests/tools starts the processes.
        case ['tools/dist_test.sh', config, checkpoint, _]:
            cli('test', config, checkpoint)
        case ['cp', *files]:
            run('cp', '-L', *files)
        case ['python', *script]:
            run(sys.executable, *script)
        case ['printf', '%s\\n', *lines, '>', name]:
            Path(name).write_text('\n'.join([*lines, '']))
        case ['make', target]:
            assert f'\n{target}:' in (ROOT / 'Makefile').read_text()
        case _:
            assert words[0] in ('pip', 'source')  # These are for installing.


@pytest.mark.parametrize('page', PAGES)
def test_examples(page):
    blocks = [('bash', BEFORE.get(page, '')), *PAGES[page]]
    for number, (language, block) in enumerate(blocks):
        if language == 'bash':
            for words in commands(block):
                run_command(words)
        elif block.startswith('_base_'):
            Path(f'example{number}.py').write_text(block)
            cli('train', f'example{number}.py')
        else:
            forget_runners()
            exec(block, {})
