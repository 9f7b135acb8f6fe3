import os

# Set before torch loads. The suite runs on the CPU on every machine, and its
# models are so small that more threads only wait for each other.
os.environ.update(CUDA_VISIBLE_DEVICES='', OMP_NUM_THREADS='1')

import pytest
import torch
from helpers import (
    CLASSIFIER,
    SEGMENTER,
    cli,
    write_ade20k,
    write_cifar10,
    write_config,
)
from mmengine.logging import MessageHub, MMLogger
from mmengine.registry import DefaultScope
from mmengine.visualization import Visualizer


def forget_runners():
    """mmengine reuses these by name, across runs in one process."""
    for manager in (DefaultScope, MessageHub, MMLogger, Visualizer):
        for kind in (manager, *manager.__subclasses__()):
            kind._instance_dict.clear()


@pytest.fixture(autouse=True)
def fresh_start():
    torch.manual_seed(0)
    forget_runners()


@pytest.fixture(scope='session')
def trained(tmp_path_factory):
    """A folder with data, two shrunk configs, and a trained run of each."""
    folder = tmp_path_factory.mktemp('project')
    write_ade20k(folder / 'data/ade/ADEChallengeData2016')
    write_cifar10(folder / 'data/cifar10')
    write_config(folder / 'seg.py', 'segmenter_dicattn_ade20k.py', SEGMENTER)
    write_config(folder / 'cls.py', 'vit_dicattn_cifar10.py', CLASSIFIER)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        for task, last in ('seg', 'iter_40.pth'), ('cls', 'epoch_8.pth'):
            cli('train', f'{task}.py')
            (folder / f'{task}.pth').symlink_to(f'work_dirs/{task}/{last}')
            forget_runners()
    return folder


@pytest.fixture
def project(trained, monkeypatch):
    """Work in the trained folder, as its user would."""
    monkeypatch.chdir(trained)
    return trained
