"""The warm-up follows the length of the run."""

from types import SimpleNamespace

import pytest
import torch
from helpers import CONFIGS, cli, logged, weights
from mmengine.config import Config
from mmengine.optim import OptimWrapper
from mmengine.runner import EpochBasedTrainLoop, Runner

from mmdicattn.engine import resume
from mmdicattn.engine.warm_up import shorten_warm_up
from mmdicattn.workflows.reproduce.runs import SCHEDULES, Recipe, Run, Settings
from mmdicattn.workflows.reproduce.small import experiments_of

EPOCH = 20  # Steps.
WARM_UP = dict(type='LinearLR', start_factor=0.01, end=100, by_epoch=False)
DECAY = dict(type='PolyLR', power=1.0, by_epoch=False)
RECIPES = [
    path
    for path in sorted(CONFIGS.rglob('*.py'))
    if 'LinearLR' in path.read_text()
]


def schedule(cfg, epoch=EPOCH):
    """Stand in for a Runner that has built the config's schedulers."""
    epochs = cfg['train_cfg'].get('max_epochs')
    runner = SimpleNamespace(
        cfg=cfg,
        max_epochs=epochs or 1,
        max_iters=epochs * epoch if epochs else cfg['train_cfg']['max_iters'],
        train_dataloader=range(epoch),
        _train_loop=None,
        train_loop=epochs and object.__new__(EpochBasedTrainLoop),
    )
    runner.optimizer = OptimWrapper(torch.optim.SGD([torch.zeros(1)], lr=1.0))
    specs = [
        {
            'end': epochs if x.get('by_epoch', True) else runner.max_iters,
            **x,
        }
        for x in cfg['param_scheduler']
    ]
    runner.param_schedulers = Runner._build_param_scheduler(
        runner, specs, runner.optimizer
    )
    return runner


def peak(cfg):
    runner, rates = schedule(cfg), []
    shorten_warm_up(runner)
    for _ in range(runner.max_iters):
        rates.append(runner.optimizer.param_groups[0]['lr'])
        runner.optimizer.step()
        for scheduler in runner.param_schedulers:
            scheduler.step()
    return max(rates)


def is_kept(cfg, epoch=EPOCH):
    runner = schedule(cfg, epoch)
    before = runner.param_schedulers[0].state_dict()
    shorten_warm_up(runner)
    return runner.param_schedulers[0].state_dict() == before


@pytest.mark.parametrize('path', RECIPES, ids=lambda path: path.stem)
def test_a_recipe_is_kept_in_full_and_peaks_when_shortened(path):
    cfg = Config.fromfile(path).to_dict()
    loop, first = cfg['train_cfg'], cfg['param_scheduler'][0]
    key = 'max_epochs' if 'max_epochs' in loop else 'max_iters'
    loop.setdefault(key, 500)  # The shortest that new-config writes.
    assert is_kept(cfg)
    for length in first['end'] // 2 + 1, first['end'], 2 * first['end']:
        loop[key] = length
        assert peak(cfg) > 0.78


@pytest.mark.parametrize(
    'schedulers, kept',
    [
        ([{**WARM_UP, 'end': 60}, DECAY], True),
        ([{**WARM_UP, 'end': 700}, DECAY], False),
        ([WARM_UP, {**DECAY, 'end': 5000}], True),
        ([{**WARM_UP, 'end': 30}, {**DECAY, 'begin': 30}], True),
    ],
    ids=['chosen', 'never ends', 'first part of a long run', 'in sequence'],
)
def test_a_users_own_schedule(schedulers, kept):
    cfg = dict(param_scheduler=schedulers, train_cfg=dict(max_iters=100))
    assert is_kept(cfg) == kept


@pytest.mark.parametrize('name', SCHEDULES)
def test_reproduce_keeps_its_schedules(name, tmp_path):
    experiments = experiments_of(name).values()
    rows = {row.config: row for x in experiments for row in x.rows.values()}
    settings = Settings(name, tmp_path, 1, False, '', {})
    for row in list(rows.values())[::3]:
        recipe = Recipe(row, settings)
        for stage in 'search', 'final':
            assert is_kept(Run(recipe, stage, 1e-3, 0).config(), epoch=352)


def train(folder, tmp_path, *flags):
    config = tmp_path / 'short.py'
    config.write_text(
        f'_base_ = [{str(folder / "seg.py")!r}]\n'
        f'param_scheduler = {[WARM_UP, DECAY]}\n'
        'train_cfg = dict(max_iters=20)\n'
        'default_hooks = dict(checkpoint=dict(interval=10))'
    )
    cli('train', config, '--no-validate', *flags)


@pytest.mark.parametrize('steps', [4, 100], ids=['now', 'begun earlier'])
def test_a_short_run_resumes_exactly(project, tmp_path, monkeypatch, steps):
    whole, resumed = tmp_path / 'whole', tmp_path / 'resumed'
    with monkeypatch.context() as patch:
        if steps == 100:
            patch.setattr(resume, 'shorten_warm_up', lambda runner: None)
        train(project, tmp_path, '--work-dir', whole)
    expected = [
        1e-2 * min(0.01 + 0.99 * i / (steps - 1), 1) * (1 - i / 19)
        for i in range(20)
    ]
    assert [row['lr'] for row in logged(whole)] == pytest.approx(expected)
    flags = '--work-dir', resumed, '--resume', whole / 'iter_10.pth'
    train(project, tmp_path, *flags)
    torch.testing.assert_close(
        *(weights(x / 'iter_20.pth') for x in (whole, resumed)), rtol=0, atol=0
    )
