"""The commands of a user's project, and what is measured of its files."""

import json
from pathlib import Path

import mmengine
import numpy as np
import torch
from helpers import cli
from mmengine.registry import DefaultScope
from mmengine.runner import load_checkpoint
from PIL import Image
from release.models import output, wave

from mmdicattn.runtime.config import load_config

FOLDER = Path(__file__).parent
RELEASES = ['b7c23ce', '5faef46']  # Their commits, from the first to the last.
# Generated configs hold absolute paths, so the project is written here.
HOME = '/tmp/project'
NARROW = ['model.backbone.embed_dims=8', 'model.backbone.num_layers=1']
SEGMENTER = [
    *NARROW,
    'model.decode_head.in_channels=8',
    'model.decode_head.channels=8',
]
CLASSIFIER = [*NARROW, 'model.head.in_channels=8']
NO_WORKERS = [
    f'{split}_dataloader.num_workers=0' for split in ('train', 'val', 'test')
]
REPRODUCE = [
    *['reproduce', 'table2', '--schedule=smoke', '--rows=vit_dicattn_cifar10'],
    *['--lrs', '1e-9', '2e-2', '--cfg-options', *CLASSIFIER],
    'train_dataloader.batch_size=2',
]
ROW = Path('work_dirs/reproduce/smoke/vit_dicattn_cifar10')
FINAL = ROW / 'lr0.02-seed0'
PYRAMID = [
    *['train', 'pyramid.py', '--resume', '--cfg-options', *NO_WORKERS],
    'default_hooks.logger.interval=1',
]
PYRAMID_FOLDER = Path('work_dirs/pyramid')

# Each has a config, a checkpoint, and the options that it was trained with.
TRAINED = {
    'generated segmenter': ('seg.py', 'work_dirs/seg/last.pth', SEGMENTER),
    'generated classifier': ('cls.py', 'work_dirs/cls/last.pth', CLASSIFIER),
    'dumped segmenter': ('work_dirs/seg/seg.py', 'work_dirs/seg/last.pth', []),
    'dumped classifier': (
        'work_dirs/cls/cls.py',
        'work_dirs/cls/last.pth',
        [],
    ),
    'slim weights': ('work_dirs/seg/seg.py', 'slim.pth', []),
    'generated pyramid': ('pyramid.py', 'pyramid.pth', []),
}


def scores(config, checkpoint, options=()):
    flags = ['--out=scores.json', '--out-item=metrics', '--work-dir=scored']
    options = ['--cfg-options', 'test_dataloader.num_workers=0', *options]
    cli('test', config, checkpoint, *flags, *options)
    found = json.loads(Path('scores.json').read_text())
    return {k: value for k, value in found.items() if not k.endswith('time')}


def labels(model):
    """Count each class in what ``predict`` gives for two images."""
    out = Path(f'predicted-{Path(model).suffix[1:]}')
    cli('predict', model, 'data/rare/images', '--out-dir', out)
    maps = [np.array(Image.open(out / f'labels/{i}.png')) for i in range(2)]
    return [np.bincount(x.ravel(), minlength=3).tolist() for x in maps]


@torch.no_grad()
def features(config, checkpoint=None, options=()):
    """Run the backbone, with the config's own weights if none are given."""
    cfg = load_config(config)
    pairs = (option.split('=') for option in options)
    cfg.merge_from_dict({key: int(value) for key, value in pairs})
    with DefaultScope.overwrite_default_scope(cfg.default_scope):
        model = mmengine.MODELS.build(cfg.model)
    model.init_weights()
    if checkpoint:
        load_checkpoint(model, str(checkpoint), 'cpu', strict=True)
    model.eval()
    found = output(model.backbone, [wave(1, 3, 16, 16)])
    return found[0, :, 0, :2].flatten().tolist()
