"""The scripts in real processes: ours, mmseg's and mmpretrain's."""

import json
import re
import shutil
import sys
from importlib import import_module
from pathlib import Path

import pytest
import torch
from helpers import (
    TOOLS,
    finish,
    free_port,
    logged,
    run,
    start,
    weights,
)

# Both parts of Eq. 2, every mixer, and a report of each rank's weights.
RANKS = """
import torch
from mmengine import HOOKS, dist
from mmengine.hooks import Hook

@HOOKS.register_module()
class SaveEachRank(Hook):
    def after_train(self, runner):
        state = runner.model.module.state_dict()
        torch.save(state, f'{runner.work_dir}/rank_{dist.get_rank()}.pt')
"""
MIXED = """
_base_ = [{base!r}]
custom_imports = dict(imports=['mmdicattn.seg', 'ranks'])
model = dict(
    backbone=dict(
        num_layers=3,
        with_cp=True,
        attn_cfg=[
            dict(type='mmdicattn.DicAttn', local=True),
            dict(type='mmdicattn.SelfAttention'),
            None,
        ],
    ),
    auxiliary_head=dict(
        type='FCNHead',
        in_channels=16,
        channels=8,
        num_classes=150,
        norm_cfg=dict(type='SyncBN'),
    ),
)
custom_hooks = [
    dict(type='mmdicattn.IncoherenceHook'),
    dict(type='mmdicattn.DictionaryFitHook', num_images=4, steps=10),
    dict(type='SaveEachRank'),
]
train_cfg = dict(max_iters=3)
"""
SRUN = """#!/usr/bin/env bash
echo "srun $*"
while [[ $1 == --* ]]; do shift; done
export SLURM_NTASKS=2 SLURM_NODELIST=localhost
SLURM_PROCID=1 SLURM_LOCALID=1 "$@" &
SLURM_PROCID=0 SLURM_LOCALID=0 "$@" && wait $!
"""


def test_ranks_start_alike_and_stay_alike(project, tmp_path):
    (tmp_path / 'ranks.py').write_text(RANKS)
    config = tmp_path / 'a config.py'
    config.write_text(MIXED.format(base=str(project / 'seg.py')))
    command = [TOOLS / 'dist_train.sh', config, 2, '--work-dir', tmp_path]
    output = run(*command, PYTHONPATH=tmp_path)
    assert 'backend: gloo; processes: 2' in output
    assert 'total batch: 4' in output
    assert 'Fitting 1 dictionaries' in output
    assert 'loss_incoherence' in output
    first, second = (torch.load(tmp_path / f'rank_{r}.pt') for r in (0, 1))
    for name in filter(lambda name: 'running' not in name, first):
        assert torch.equal(first[name], second[name]), name


def test_two_nodes_score_as_one_process_with_no_shared_folder(
    project, tmp_path
):
    """Five images do not divide between the two."""
    port, nodes = free_port(), []
    for rank in (0, 1):
        home = tmp_path / f'node_{rank}'
        home.mkdir()
        (home / 'data').symlink_to(project / 'data')
        files = [project / 'seg.py', project / 'seg.pth']
        flags = ['--out', 'scores.json', '--out-item', 'metrics']
        variables = dict(NNODES=2, NODE_RANK=rank, PORT=port)
        command = [TOOLS / 'dist_test.sh', *files, 1, *flags]
        nodes.append(start(*command, cwd=home, **variables))
    assert 'processes: 2' in [*map(finish, nodes)][0]
    scores = json.loads((tmp_path / 'node_0/scores.json').read_text())
    alone = logged('work_dirs/seg')[-1]
    for name in ('mIoU', 'mPA', 'aAcc'):
        assert scores[name] == pytest.approx(alone[name], abs=1e-4)


def test_the_slurm_launcher_trains_a_classifier(project, tmp_path):
    (tmp_path / 'srun').write_text(SRUN)
    (tmp_path / 'srun').chmod(0o755)
    # This PATH also shows that the tools need no activated environment.
    python = Path(sys.executable).resolve().parent
    tools = shutil.copytree(TOOLS, tmp_path / 'clone/tools')
    (tmp_path / 'clone/.venv').symlink_to(sys.prefix)
    output = run(
        *[tools / 'slurm_train.sh', 'main', 'job', 'cls.py'],
        *['--work-dir', tmp_path],
        GPUS=2,
        MASTER_ADDR='127.0.0.1',
        PATH=f'{tmp_path}:{python}:/usr/bin:/bin',
    )
    assert re.search('srun --partition=main .*--ntasks=2 .*gpu:2', output)
    assert ' --disable-status ' in output  # Or srun would keep a Ctrl-C.
    assert logged(tmp_path)[-1]['accuracy/top1'] > 70


@pytest.mark.parametrize(
    'library, task, last, metric',
    [
        ('mmseg', 'seg', 'iter_40.pth', 'mPA'),
        ('mmpretrain', 'cls', 'epoch_8.pth', 'accuracy/top1'),
    ],
)
def test_the_libraries_own_tools_run_our_configs(
    project, tmp_path, library, task, last, metric
):
    tools = Path(import_module(library).__file__).parent / '.mim' / 'tools'
    work_dir = ['--work-dir', tmp_path]
    run(sys.executable, tools / 'train.py', f'{task}.py', *work_dir)
    torch.testing.assert_close(
        weights(tmp_path / last), weights(f'{task}.pth')
    )
    # The config that training wrote must stand on its own.
    files = [tmp_path / f'{task}.py', tmp_path / last]
    output = run(sys.executable, tools / 'test.py', *files, *work_dir)
    assert f'{metric}: {logged(tmp_path)[-1][metric]:.4f}' in output


@pytest.mark.parametrize(
    'script', ['dist_train', 'dist_test', 'slurm_train', 'slurm_test']
)
def test_a_script_without_arguments_shows_its_usage(script):
    process = start(TOOLS / f'{script}.sh')
    assert 'usage:' in process.communicate()[0]
    assert process.returncode == 2
