"""Small data, small configs and subprocesses, shared by the tests."""

import json
import os
import pickle
import runpy
import socket
import subprocess
import sys
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.visualization import Visualizer
from PIL import Image

from mmdicattn.checkpoint.reading import load_safely
from mmdicattn.cli import main

ROOT = Path(__file__).parents[1]
CONFIGS = ROOT / 'configs'
TOOLS = ROOT / 'tools'

SEGMENTER = """
model = dict(
    data_preprocessor=dict(size=(32, 32)),
    backbone=dict(img_size=32, patch_size=8, embed_dims=16, num_layers=2),
    decode_head=dict(
        in_channels=16, channels=16, embed_dims=16, num_heads=2, num_layers=1
    ),
    test_cfg=dict(crop_size=(32, 32), stride=(24, 24)),
)
load = [dict(type='LoadImageFromFile'), dict(type='LoadAnnotations')]
pack = [dict(type='PackSegInputs')]
train_dataloader = dict(
    batch_size=2,
    num_workers=0,
    dataset=dict(
        pipeline=load + [dict(type='RandomCrop', crop_size=(32, 32))] + pack
    ),
)
val_dataloader = dict(num_workers=0, dataset=dict(pipeline=load + pack))
test_dataloader = val_dataloader
tta_pipeline = [
    load[0],
    dict(
        type='TestTimeAug',
        transforms=[
            [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)],
            load[1:],
            pack,
        ],
    ),
]
optim_wrapper = dict(optimizer=dict(lr=1e-2))
param_scheduler = [dict(type='PolyLR', by_epoch=False, end=100)]
train_cfg = dict(max_iters=40)
default_hooks = dict(logger=dict(interval=1), checkpoint=dict(interval=20))
"""

CLASSIFIER = """
model = dict(
    backbone=dict(patch_size=8, embed_dims=16, num_layers=2),
    head=dict(in_channels=16),
)
train_dataloader = dict(
    batch_size=10,
    num_workers=0,
    persistent_workers=False,
    dataset=dict(pipeline=[dict(type='PackInputs')]),
)
val_dataloader = dict(batch_size=4, num_workers=0, persistent_workers=False)
test_dataloader = val_dataloader
optim_wrapper = dict(optimizer=dict(lr=2e-2))
train_cfg = dict(max_epochs=8, val_interval=8)
"""

# Class i has colour i. Red and blue differ, so a channel swap is an error.
COLOURS = np.array([[220, 30, 30], [30, 30, 220], [30, 200, 30]])


def noisy(colours, rng):
    return (colours + rng.integers(-20, 20, colours.shape)).astype(np.uint8)


def write_ade20k(root):
    """Stripes of three classes, and a row of the unlabelled value 0."""
    rng = np.random.default_rng(0)
    for split, count in ('training', 8), ('validation', 5):
        for kind in ('images', 'annotations'):
            (root / kind / split).mkdir(parents=True)
        for i in range(count):
            stripes = np.repeat(rng.permutation(3), rng.integers(12, 20, 3))
            labels = np.tile(stripes, (40, 1))
            image = Image.fromarray(noisy(COLOURS[labels], rng))
            image.save(root / 'images' / split / f'{i}.jpg', quality=95)
            labels[0] = -1
            mask = Image.fromarray((labels + 1).astype(np.uint8))
            mask.save(root / 'annotations' / split / f'{i}.png')


def cifar_batch(count, key='labels'):
    labels = np.arange(count) % 3
    colours = np.repeat(COLOURS[labels], 1024, axis=1)
    rows = noisy(colours, np.random.default_rng(count))
    return {'data': rows, key: labels.tolist()}


def write_cifar10(root):
    folder = root / 'cifar-10-batches-py'
    folder.mkdir(parents=True)
    for i in range(1, 6):
        (folder / f'data_batch_{i}').write_bytes(pickle.dumps(cifar_batch(12)))
    (folder / 'test_batch').write_bytes(pickle.dumps(cifar_batch(7)))
    return folder


# Image size, box as x, y, width and height, and class. Batches need padding.
SCENES = [
    ((40, 48), (2, 4, 20, 18), 0),
    ((42, 56), (30, 18, 22, 20), 1),
    ((40, 48), (24, 2, 20, 24), 1),
    ((42, 56), (6, 20, 26, 20), 0),
]


def write_coco(root, classes=('red', 'blue')):
    rng = np.random.default_rng(0)
    names = [dict(id=i, name=name) for i, name in enumerate(classes)]
    index = dict(images=[], annotations=[], categories=names)
    for folder in ('annotations', 'train2017'):
        (root / folder).mkdir(parents=True)
    (root / 'val2017').symlink_to('train2017')
    for i, ((H, W), (x, y, w, h), label) in enumerate(SCENES, 1):
        scene = np.full((H, W), 2)
        scene[y : y + h, x : x + w] = label
        image = Image.fromarray(noisy(COLOURS[scene], rng))
        image.save(root / f'train2017/{i}.png')
        index['images'] += [
            dict(id=i, file_name=f'{i}.png', height=H, width=W)
        ]
        box = dict(bbox=[x, y, w, h], area=w * h, iscrowd=0)
        index['annotations'] += [
            dict(box, id=i, image_id=i, category_id=label)
        ]
    for split in ('train', 'val'):
        file = root / f'annotations/instances_{split}2017.json'
        file.write_text(json.dumps(index))


def write_config(path, base, text):
    path.write_text(f'_base_ = [{str(CONFIGS / base)!r}]\n{text}')
    return path


def forget_runners():
    """Clear the objects that mmengine reuses across runs in one process."""
    for manager in (DefaultScope, MessageHub, MMLogger, Visualizer):
        for kind in (manager, *manager.__subclasses__()):
            kind._instance_dict.clear()


def cli(*args):
    forget_runners()  # A user's command starts in a new process.
    main([str(arg) for arg in args])


def stock(tool, *args, host='mmseg'):
    """Run one of OpenMMLab's own scripts."""
    forget_runners()
    script = (
        Path(import_module(host).__file__).parent / f'.mim/tools/{tool}.py'
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, 'argv', [tool, *map(str, args)])
        patch.setenv('LOCAL_RANK', '0')
        runpy.run_path(str(script), run_name='__main__')


def free_port():
    with socket.socket() as probe:
        probe.bind(('127.0.0.1', 0))
        return probe.getsockname()[1]


def start(*args, cwd=None, **env):
    # The shell scripts must find the Python that runs the tests, not .venv's.
    path = f'{Path(sys.executable).parent}:{os.environ["PATH"]}'
    env = {**os.environ, 'PATH': path, 'PORT': free_port(), **env}
    return subprocess.Popen(
        [str(arg) for arg in args],
        cwd=cwd,
        env={name: str(value) for name, value in env.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def finish(process):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.terminate()
    assert process.returncode == 0, output[-4000:]
    return output


def run(*args, **kwargs):
    return finish(start(*args, **kwargs))


def logged(work_dir):
    """Return the rows that a training wrote to its JSON log."""
    files = sorted(Path(work_dir).glob('*/vis_data/scalars.json'))
    return [json.loads(row) for row in files[-1].read_text().splitlines()]


def weights(checkpoint):
    return load_safely(checkpoint)['state_dict']


def assert_near(name, actual, expected, tolerance):
    """Compare by relative distance, and name the tensor that fails."""
    assert actual.shape == expected.shape, name
    distance = (actual.double() - expected.double()).norm().item()
    relative = distance / expected.double().norm().item()
    assert relative < tolerance, (
        f'{name}: distance {distance:.2e}, relative {relative:.2e}'
    )
