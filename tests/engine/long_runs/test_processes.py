"""Faults in one of two processes, and every token mixer on both."""

import os
import re
import shutil
import signal
import sys

import pytest
import torch
from faults import forked
from filelock import FileLock
from helpers import free_port, run, weights
from torch.distributed.elastic.multiprocessing.errors import (
    ChildFailedError,
    ProcessFailure,
)

from mmdicattn import peers
from mmdicattn.runtime import launch

FAULT = """
import os, time
from mmengine.hooks import Hook
from mmengine.registry import HOOKS

@HOOKS.register_module()
class Fault(Hook):
    def after_train_iter(self, runner, **_):
        number = int(os.environ['SIGNAL'])
        step = int(os.environ['STEP'])
        if runner.rank == 1 and runner.iter + 1 == step:
            os.kill(getattr(os, os.environ['TARGET'])(), number)
            time.sleep(3)
"""
MIXERS = """
import copy, os, sys
import mmdicattn, torch
from mmengine import Config, dist
from mmengine.runner import Runner

kinds = ['DicAttn', 'SelfAttention', *mmdicattn.peers.__all__]
mixers = [dict(type=f'mmdicattn.{kind}') for kind in kinds]
mixers += [mixers[0] | dict(coder='ridge'), mixers[0] | dict(local=True), None]
# One model has them all: a weight without a gradient fails the second step.
base = Config.fromfile('seg.py')
base.model.backbone.update(attn_cfg=mixers, num_layers=len(mixers))
base.update(launcher='pytorch', val_cfg=None, val_dataloader=None)
base.update(val_evaluator=None, work_dir=sys.argv[1])
base.train_cfg.max_iters = 3
blocks = [f'backbone.layers.{i}' for i in range(len(mixers))]
trained = []
for option in [
    {},
    {'model.backbone.with_cp': True},
    {'activation_checkpointing': blocks},
]:
    cfg = copy.deepcopy(base)
    cfg.merge_from_dict(option)
    model = Runner.from_cfg(cfg).train()
    assert not model.find_unused_parameters
    flat = torch.cat([x.detach().flatten() for x in model.parameters()])
    assert torch.equal(*dist.all_gather(flat))
    trained.append(flat)
for other in trained[1:]:
    assert (other - trained[0]).abs().mean() < 1e-4
# One string, because the two processes write unbuffered to the same pipe.
print(f'trained {len(kinds)} kinds', flush=True)
os._exit(0)  # The stock Runner leaves gloo threads, which can abort an exit.
"""
THREADS = """
import sys
from contextlib import suppress
from pathlib import Path
from mmdicattn.runtime.runner import runner_config, running

def gloo_threads():
    names = [x.read_text() for x in Path('/proc/self/task').glob('*/comm')]
    return [name for name in names if 'gloo' in name]

cfg = runner_config('seg.py', 'train', launcher='pytorch')
cfg.work_dir, cfg.train_cfg.max_iters = sys.argv[1], 2
with suppress(SystemExit), running(cfg, 'train', 'cpu') as runner:
    runner.train()
    assert gloo_threads()
    if runner.rank == 1:  # One process exits as after a SIGTERM.
        sys.exit(143)
print(f'threads left: {gloo_threads()}')
"""
TORCHRUN = sys.executable, '-m', 'torch.distributed.run', '--standalone'


def test_every_mixer_trains_with_and_without_checkpointing(project, tmp_path):
    (script := tmp_path / 'mixers.py').write_text(MIXERS)
    output = run(*TORCHRUN, '--nproc-per-node=2', script, tmp_path)
    assert f'trained {len(peers.__all__) + 2} kinds' in output


def test_no_gloo_thread_is_left_to_abort_the_exit(project, tmp_path):
    (script := tmp_path / 'threads.py').write_text(THREADS)
    output = run(*TORCHRUN, '--nproc-per-node=2', script, tmp_path)
    assert output.count('threads left: []') == 2


def test_a_dead_rank_ends_the_job_and_a_dead_launcher_saves(
    project, command, tmp_path
):
    (tmp_path / 'fault.py').write_text(FAULT)
    _, config, *flags = command('seg', tmp_path / 'run')
    (ours := tmp_path / 'ours.py').write_text(
        f'_base_ = [{str(config)!r}]\n'
        "custom_imports = dict(imports=['mmdicattn.seg', 'fault'])\n"
        "custom_hooks = [dict(type='Fault')]"
    )
    path = os.pathsep.join([str(tmp_path), os.environ.get('PYTHONPATH', '')])
    flags.append('train_dataloader.num_workers=0')

    def job(*more, number=0, step=0, target='getppid'):
        def prepare():
            sys.path.append(str(tmp_path))
            os.environ.update(SIGNAL=f'{number:d}', PYTHONPATH=path)
            os.environ.update(PORT=str(free_port()))
            os.environ.update(STEP=str(step), TARGET=target)

        args = 'train', ours, '--nproc', 2, *flags, *more
        return forked(tmp_path / 'output', prepare, *args)

    code, output = job(number=signal.SIGKILL, step=6, target='getpid')
    assert code == 1 and 'Process 1 ended by signal 9' in output
    code, output = job('--resume', number=signal.SIGTERM, step=6)
    assert code == 143 and 'SIGTERM: saved step 6' in output
    code, _ = job('--resume', number=signal.SIGKILL, step=9)
    with FileLock(tmp_path / 'run/.training.lock', timeout=60):
        output = (tmp_path / 'output').read_text()
    assert code == -9 and 'Resuming at step 6' in output
    assert 'SIGTERM: saved step 9' in output
    output = job('--resume').output
    assert (
        'Resuming at step 9' in output and 'number of processes' not in output
    )
    job('--work-dir', tmp_path / 'unbroken')
    resumed, unbroken = (
        weights(tmp_path / name / 'iter_12.pth')
        for name in ('run', 'unbroken')
    )
    torch.testing.assert_close(resumed, unbroken, rtol=0, atol=0)

    alone = command('seg', tmp_path / 'run', flags=['--resume'])
    output = forked(tmp_path / 'output', list, *alone).output
    assert 'WARNING - The number of processes was 2, and is now 1' in output


ONE_FAILS = """
import os, sys
from pathlib import Path
from unittest.mock import patch
import mmdicattn.cls
from mmengine import dist
from mmdicattn.runtime.runner import runner_config, running
from mmdicattn.seg import EncoderDecoder
from mmseg.evaluation import IoUMetric

home, rank = Path(sys.argv[1]), int(os.environ['RANK'])

def report(name, act):
    try:
        outcome = act()
    except (OSError, ValueError) as error:
        outcome = error
    (home / f'{name}{rank}.txt').write_text(str(outcome))

def train(**options):
    cfg = runner_config('seg.py', 'train', launcher='pytorch')
    cfg.merge_from_dict(dict(options, work_dir=str(home / 'run')))
    with running(cfg, 'train', 'cpu') as runner:
        runner.train()

def fails_in(culprit, owner, name):
    if rank != culprit:
        return train()
    with patch.object(owner, name, side_effect=RuntimeError('no memory')):
        return train()

report('model', lambda: fails_in(1, EncoderDecoder, 'val_step'))
report('metric', lambda: fails_in(0, IoUMetric, 'compute_metrics'))
report('size', lambda: train(**{'val_dataloader.dataset.indices': 3 + rank}))

CIFAR10, fetches = mmdicattn.cls.CIFAR10, []
fetch = CIFAR10._fetch
CIFAR10._fetch = lambda *args: (fetches.append(rank), fetch(*args))
CIFAR10.tgz_md5 = None

def cifar(folder, local_rank, is_online=True):
    os.environ['LOCAL_RANK'] = str(local_rank)
    CIFAR10.url = (home / ('cifar.tar.gz' if is_online else 'none')).as_uri()
    fetches.clear()
    return len(CIFAR10(str(home / folder))), len(fetches)

report('one node', lambda: cifar('a', rank))
report('shared disk', lambda: cifar('b', 0))
report('own disks', lambda: cifar(f'c{rank}', 0))
report('offline', lambda: cifar(f'd{rank}', 0, is_online=rank == 0))
os._exit(0)
"""


@pytest.fixture(scope='module')
def outcomes(trained, tmp_path_factory):
    """What each of two processes got, in each case of ONE_FAILS."""
    home = tmp_path_factory.mktemp('two')
    shutil.make_archive(home / 'cifar', 'gztar', trained / 'data/cifar10')
    (script := home / 'one_fails.py').write_text(ONE_FAILS)
    run(*TORCHRUN, '--nproc-per-node=2', script, home, cwd=trained)
    return lambda name: [(home / f'{name}{x}.txt').read_text() for x in (0, 1)]


@pytest.mark.parametrize(
    'case, message',
    [
        ('model', 'Process 1, on .*: no memory'),
        ('metric', 'Process 0, on .*: no memory'),
        ('size', r'\[8, 3\] samples, .* process 1 have \[8, 4\]'),
        ('offline', 'Process 1, .*d1/cifar-10-batches-py is missing'),
    ],
)
def test_one_process_fails_and_both_say_why(outcomes, case, message):
    first, second = outcomes(case)
    assert first == second and re.search(message, first)


@pytest.mark.parametrize(
    'case, second', [('one node', 0), ('shared disk', 0), ('own disks', 1)]
)
def test_cifar_is_fetched_once_for_each_disk(outcomes, case, second):
    assert outcomes(case) == ['(60, 1)', f'(60, {second})']


def test_a_mistake_in_every_process_is_shown_once(project, command, tmp_path):
    option = 'default_hooks.checkpoint.save_best=mDice'
    arguments = command('seg', tmp_path / 'run', option, flags=['--nproc', 2])
    code, output = forked(
        tmp_path / 'output',
        lambda: os.environ.update(PORT=str(free_port())),
        *arguments,
    )
    assert code == 1 and output.count('error: ') == 1
    assert "save_best is 'mDice'" in output.splitlines()[-1]


@pytest.mark.parametrize('codes', [(-15, -9), (1, -9), (-15, 1)])
def test_the_process_that_failed_first_is_named(codes, tmp_path, monkeypatch):
    def fail(_):
        failures = (ProcessFailure(0, 1, code, '') for code in codes)
        raise ChildFailedError('job', dict(enumerate(failures)))

    monkeypatch.setattr(launch.torchrun, 'run', fail)
    with pytest.raises(ValueError, match='Process 1 ended'):
        launch._torchrun(2, tmp_path.as_posix())
