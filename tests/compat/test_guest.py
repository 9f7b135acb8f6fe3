"""Another project behaves as without us, and our configs ask for the rest."""

import argparse
import sys

import pytest
import torch
from helpers import run, stock
from mmengine.config import Config
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

SNAPSHOT = """
import inspect, sys
import mmcv.utils.ext_loader, mmengine.infer, mmengine.runner, torch._dynamo

def attributes():
    hosts = 'mmengine', 'mmcv', 'torch.serialization'
    for name, module in list(sys.modules.items()):
        if name == 'torch' or name.startswith(hosts):
            classes = filter(inspect.isclass, list(vars(module).values()))
            for owner in module, *classes:
                for key, value in list(vars(owner).items()):
                    if callable(value) or hasattr(value, '__get__'):
                        yield (owner, key), value

before = dict(attributes())
import mmdicattn, mmdicattn.cls, mmdicattn.engine, mmdicattn.seg
after = dict(attributes())
print('changed:', *sorted({x[1] for x in before if before[x] is not after[x]}))

import mmseg.apis
wrapped = {
    value.__qualname__
    for name, module in list(sys.modules.items()) if name.startswith('mmseg.')
    for owner in [module, *filter(inspect.isclass, vars(module).values())]
    for value in vars(owner).values()
    if inspect.isfunction(value) and '_wrapped_by_mmdicattn' in vars(value)
    and value.__module__.startswith('mmseg.')
}
print('in mmseg:', *wrapped)
"""
# Each of these would otherwise raise an error, on some stack or machine.
CRASHES = """
__init__ _get_cfg_path _init_dist_mpi _init_dist_pytorch _init_dist_slurm
load_checkpoint load_ext state_dict update_params
"""


def test_importing_us_patches_only_what_crashes():
    *_, changed, in_mmseg = run(sys.executable, '-c', SNAPSHOT).splitlines()
    heading, *names = changed.split()
    assert heading == 'changed:' and 'update_params' in names
    assert set(names) <= set(CRASHES.split())
    assert in_mmseg == 'in mmseg: MMSegInferencer._init_pipeline'


@pytest.fixture
def foreign(project, tmp_path):
    """A config without our hooks, in a process that has run ours."""
    cfg = Config.fromfile('seg.py')
    cfg.pop('runner_type', None)
    cfg.default_hooks = dict(checkpoint=cfg.default_hooks.checkpoint)
    cfg.update(work_dir=str(tmp_path), val_cfg=None)
    cfg.update(val_dataloader=None, val_evaluator=None)
    cfg.train_cfg.max_iters = 1
    return cfg


def test_another_projects_runner_is_mmengines(foreign, tmp_path):
    torch.save(dict(other=torch.ones(2)), path := tmp_path / 'other.pth')
    pretrained = dict(type='Pretrained', checkpoint=str(path))
    foreign.model.decode_head.init_cfg = pretrained
    runner = Runner.from_cfg(foreign)
    runner.train()  # mmengine only warns that no weight fits.
    assert type(runner) is Runner and type(runner.cfg) is Config
    assert CheckpointHook in map(type, runner.hooks)
    assert b'statistics_methods' in (tmp_path / 'iter_1.pth').read_bytes()
    assert (tmp_path / 'seg.py').exists()


@pytest.fixture(params=['today', 'without runner_type', 'first release'])
def config(request, project, tmp_path):
    cfg = Config.fromfile('seg.py')
    if request.param != 'today':
        cfg.pop('runner_type', None)
    if request.param == 'first release':
        del cfg.default_hooks['work_dir_guard']
    cfg.update(work_dir=str(tmp_path / 'run'))
    cfg.train_cfg.max_iters = 1
    cfg.dump(tmp_path / 'own.py')
    return tmp_path / 'own.py'


def test_our_configs_load_safely_under_the_stock_scripts(config, tmp_path):
    unsafe = dict(torch.load('seg.pth'), flags=argparse.Namespace())
    torch.save(unsafe, path := tmp_path / 'unsafe.pth')
    with pytest.raises(ValueError, match='more than weights.*Namespace'):
        stock('test', config, path)
    with pytest.raises(ValueError, match='more than weights.*Namespace'):
        stock('train', config, '--cfg-options', f'load_from={path}')
    start = (
        'model.init_cfg.type=Pretrained',
        f'model.init_cfg.checkpoint={path}',
    )
    with pytest.raises(Exception, match='Namespace'):
        stock('train', config, '--cfg-options', *start)


def test_our_configs_save_safely_under_the_stock_scripts(
    config, tmp_path, monkeypatch
):
    def write_half(backend, content, path):
        with open(path, 'wb') as file:
            file.write(content[:100])
        raise OSError(28, 'No space left on device')

    keep_one = '--cfg-options', 'default_hooks.checkpoint.max_keep_ckpts=1'
    stock('train', config, *keep_one)
    monkeypatch.setattr('mmengine.fileio.LocalBackend.put', write_half)
    with pytest.raises(OSError, match='iter_2.pth'):
        stock('train', config, '--resume', *keep_one, 'train_cfg.max_iters=2')
    assert [x.name for x in tmp_path.glob('run/*.pth')] == ['iter_1.pth']
