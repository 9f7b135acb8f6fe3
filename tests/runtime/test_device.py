"""Choosing and checking a device, on machines that the tests imitate."""

import os
import re
from pathlib import Path

import mmengine.device.utils
import pytest
import torch
from helpers import cli
from mmengine.config import Config
from mmengine.device import get_device

from mmdicattn.compat.runner_settings import runner_device
from mmdicattn.runtime import device
from mmdicattn.runtime.device import choose_device
from mmdicattn.runtime.runner import running
from mmdicattn.workflows.train import train_config

BRIEF = ['--cfg-options', 'train_cfg.max_iters=1']


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """Set up a machine on which torch counts no GPU."""

    def machine(card=None, driver=None, cuda_build=True):
        slot = tmp_path / 'pci/0000:01:00.0'
        slot.mkdir(parents=True)
        (slot / 'vendor').write_text(f'{card or "0x8086"}\n')
        (slot / 'class').write_text('0x030200\n')
        if driver:
            (tmp_path / 'nvidia-smi').write_text(f'#!/bin/sh\necho {driver}\n')
            (tmp_path / 'nvidia-smi').chmod(0o755)
        monkeypatch.setenv('PATH', str(tmp_path))
        monkeypatch.delenv('CUDA_VISIBLE_DEVICES', raising=False)
        monkeypatch.setattr(device, '_PCI_DEVICES', slot.parent)
        monkeypatch.setattr(torch.cuda, 'device_count', lambda: 0)
        monkeypatch.setattr(torch.cuda, 'is_available', lambda: False)
        monkeypatch.setattr(
            torch.backends.cuda, 'is_built', lambda: cuda_build
        )

    return machine


def pretend_gpus(monkeypatch, count):
    monkeypatch.setattr(mmengine.device.utils, 'DEVICE', 'cuda')
    monkeypatch.setattr(torch.cuda, 'is_available', lambda: True)
    monkeypatch.setattr(torch.cuda, 'device_count', lambda: count)


def log_of(work_dir):
    (path,) = work_dir.glob('*/*.log')
    return path.read_text()


@pytest.mark.parametrize(
    'setup, advice',
    [
        (dict(card='0x10de'), 'No NVIDIA driver answers'),
        (dict(driver='470.57.02'), 'driver is 470.57.02, .*update the driver'),
        (dict(driver='580.1', cuda_build=False), 'built without CUDA'),
    ],
)
def test_the_cpu_beside_an_unusable_gpu_gets_a_warning(
    machine, capsys, setup, advice
):
    machine(**setup)
    assert choose_device(None) == 'cpu'
    said = capsys.readouterr().err
    assert re.match(
        f'Device: cpu\nWARNING: RUNNING ON THE CPU.*{advice}', said
    )


def test_the_cpu_is_only_stated_without_a_gpu(machine, capsys):
    machine()
    choose_device(None)
    assert capsys.readouterr().err == 'Device: cpu\n'


def test_the_cpu_is_only_stated_when_asked_for(machine, monkeypatch, capsys):
    machine(card='0x10de')
    choose_device('cpu')
    monkeypatch.setenv('CUDA_VISIBLE_DEVICES', '')
    choose_device(None)
    assert capsys.readouterr().err == 'Device: cpu\n' * 2


@pytest.mark.parametrize(
    'name, cause, advice',
    [
        (None, 'no kernel image is available', 'V100 is sm_70, .* for sm_75'),
        ('cuda:2', 'invalid device ordinal', 'last GPU here is cuda:1'),
        ('cuda', 'out of memory', 'another program'),
        ('gpu', '', 'no such name'),
    ],
)
def test_a_failing_kernel_gets_advice(monkeypatch, name, cause, advice):
    def fail(*args, **kwargs):
        raise RuntimeError(f'CUDA error: {cause}\nAdvice on debugging.')

    pretend_gpus(monkeypatch, 2)
    monkeypatch.setattr(torch, 'ones', fail)
    monkeypatch.setattr(torch.cuda, 'get_device_name', lambda _: 'V100')
    monkeypatch.setattr(torch.cuda, 'get_device_capability', lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, 'get_arch_list', lambda: ['sm_75'])
    with pytest.raises(ValueError, match=f'cannot be used.*{cause}.*{advice}'):
        choose_device(name)


def test_a_device_that_allocates_but_computes_nothing_is_refused():
    with pytest.raises(ValueError, match="'meta' cannot be used"):
        choose_device('meta')


def test_the_log_begins_with_the_run_and_warns(
    project, machine, tmp_path, capsys
):
    machine(card='0x10de')
    more = ['optim_wrapper.accumulative_counts=3', '--no-validate']
    cli('train', 'seg.py', '--work-dir', tmp_path, *BRIEF, *more)
    for log in log_of(tmp_path), capsys.readouterr().out:
        assert 'Device: cpu; backend: none; processes: 1' in log
        assert 'total batch: 6' in log
        assert re.search('WARNING.*RUNNING ON THE CPU', log)


@pytest.mark.parametrize('command', ['train seg.py', 'test seg.py seg.pth'])
def test_the_cpu_can_be_chosen_beside_a_gpu(
    project, monkeypatch, tmp_path, command
):
    pretend_gpus(monkeypatch, 1)
    cli(*command.split(), '--device', 'cpu', '--work-dir', tmp_path, *BRIEF)
    assert 'Device: cpu;' in log_of(tmp_path)
    assert 'mIoU: ' in log_of(tmp_path)
    assert get_device() == 'cuda'
    assert torch.cuda.is_available()


@pytest.mark.parametrize(
    'launcher, rank', [('pytorch', 3), ('slurm', 2), ('mpi', 1)]
)
def test_a_process_checks_only_its_own_gpu(monkeypatch, launcher, rank):
    touched = []
    monkeypatch.setenv('LOCAL_RANK', '3')
    monkeypatch.setenv('SLURM_LOCALID', '2')
    monkeypatch.setenv('MASTER_ADDR', '127.0.0.1')
    monkeypatch.setenv('OMPI_COMM_WORLD_LOCAL_RANK', '1')
    monkeypatch.setattr(
        'mmdicattn.runtime.device.check_device', touched.append
    )
    monkeypatch.setattr(torch.cuda, 'set_device', touched.append)
    device.select_device('cuda', launcher)
    assert touched == [f'cuda:{rank}'] * 2
    assert os.environ['LOCAL_RANK'] == f'{rank}'  # mmengine's DDP reads it.


def test_mpi_says_what_it_lacks(monkeypatch):
    monkeypatch.delenv('MASTER_ADDR', raising=False)
    with pytest.raises(ValueError, match='mpirun has started'):
        device.select_device('cpu', 'mpi')
    for name, value in dict(LOCAL_RANK=0, LOCAL_SIZE=2, SIZE=4).items():
        monkeypatch.setenv(f'OMPI_COMM_WORLD_{name}', str(value))
    with pytest.raises(ValueError, match='-x MASTER_ADDR'):
        device.select_device('cpu', 'mpi')


@pytest.mark.parametrize(
    'default, command, message',
    [
        ('mps', 'train seg.py --amp', 'no mixed precision on Apple'),
        ('mps', 'test seg.py seg.pth --amp', 'no mixed precision on Apple'),
        ('mps', 'reproduce camvid --amp', 'no mixed precision on Apple'),
        ('mps', 'train seg.py --nproc 2', 'MPS serves one process'),
        ('cpu', 'attack cls.py cls.pth --nproc 2 --device mps', 'one process'),
        ('cpu', 'train seg.py --nproc 2 --device cuda:1', 'CUDA_VISIBLE_DEV'),
        ('cpu', 'train seg.py --device cuda', "'cuda' cannot be used"),
        ('cpu', 'demo --device cuda', "'cuda' cannot be used"),
    ],
)
def test_what_a_device_cannot_do_is_refused(
    project, tmp_path, default, command, message
):
    with runner_device(default), pytest.raises(SystemExit, match=message):
        cli(*command.split(), '--work-dir', tmp_path)


@pytest.mark.parametrize('command', ['predict', 'inspect'])
def test_other_commands_state_their_device_once(
    project, tmp_path, capsys, command
):
    image = next(Path('data/ade').rglob('0.jpg'))
    cli(command, 'seg.pth', image, '--out-dir', tmp_path / 'out')
    assert capsys.readouterr().err.count('Device: cpu\n') == 1


@pytest.mark.parametrize(
    'flags, pinned',
    [
        ('--device cuda', True),
        ('--device cuda --no-pin-memory', False),
        ('--device cpu', None),
    ],
)
def test_memory_is_pinned_for_a_gpu(project, monkeypatch, flags, pinned):
    configs = []
    monkeypatch.setattr(
        'mmdicattn.workflows.train.train',
        lambda **kwargs: configs.append(train_config(**kwargs)),
    )
    cli('train', 'seg.py', *flags.split())
    for split in 'train', 'val', 'test':
        assert configs[0][f'{split}_dataloader'].get('pin_memory') is pinned


def test_images_and_masks_reach_the_model_pinned(
    project, monkeypatch, tmp_path
):
    """A copy stands for pinned memory, which needs a GPU."""
    pinned, seen = [], []

    def pin(tensor, *_):
        pinned.append(tensor.clone())
        return pinned[-1]

    def look(preprocessor, args):
        masks = [x.gt_sem_seg.data for x in args[0]['data_samples']]
        seen.extend([*args[0]['inputs'], *masks])
        assert preprocessor._non_blocking

    cfg = Config.fromfile('seg.py')
    cfg.work_dir, cfg.train_cfg.max_iters = str(tmp_path), 1
    cfg.train_dataloader.pin_memory = cfg.val_dataloader.pin_memory = True
    cfg.launcher, cfg.default_hooks.data_check.num_samples = 'none', 0
    monkeypatch.setattr(torch.Tensor, 'pin_memory', pin)
    loader = torch.utils.data.dataloader._SingleProcessDataLoaderIter
    start = loader.__init__

    def start_as_on_a_gpu(iterator, source):
        start(iterator, source)
        iterator._pin_memory = source.pin_memory

    monkeypatch.setattr(loader, '__init__', start_as_on_a_gpu)
    with running(cfg, 'train', None) as runner:
        runner.model.data_preprocessor.register_forward_pre_hook(look)
        runner.train()
    assert len(seen) == 2 * (2 + 5)
    assert {*map(id, seen)} <= {*map(id, pinned)}
