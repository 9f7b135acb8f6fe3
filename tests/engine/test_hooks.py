import re
from unittest.mock import Mock

import pytest
import torch
from helpers import logged, weights
from mmengine.config import Config
from mmengine.runner import Runner, find_latest_checkpoint
from torch import nn

from mmdicattn import DicAttn
from mmdicattn.engine.dictionary import CodeErrorHook, TokenSampler, code_error
from mmdicattn.ops.dictionary import incoherence

FIT = dict(type='mmdicattn.DictionaryFitHook', num_images=6, steps=30)
ZERO_LR = {'optim_wrapper.optimizer.lr': 0.0}
tasks = pytest.mark.parametrize('task', ['seg', 'cls'])


@pytest.fixture
def train(project, tmp_path_factory):
    def train(task, *hooks, **options):
        cfg = Config.fromfile(f'{task}.py')
        cfg.work_dir = str(tmp_path_factory.mktemp('run'))
        cfg.train_cfg.update(
            dict(max_iters=5) if task == 'seg' else dict(max_epochs=1)
        )
        cfg.param_scheduler = None
        cfg.visualizer.name = cfg.work_dir  # mmengine reuses one by name
        cfg.merge_from_dict(dict(custom_hooks=[*map(dict, hooks)], **options))
        runner = Runner.from_cfg(cfg)
        runner.train()
        return runner

    return train


def layers_of(runner):
    return [block.attn for block in runner.model.backbone.layers]


@torch.no_grad()
def coherence(runner):
    return float(
        sum(incoherence(layer.atoms()) for layer in layers_of(runner))
    )


@tasks
def test_the_penalty_is_logged_and_spreads_the_atoms(train, task):
    hook = dict(type='mmdicattn.IncoherenceHook', weight=0.5)
    still = train(task, hook, **ZERO_LR)
    loss = logged(still.work_dir)[0]['loss_incoherence']
    assert loss == pytest.approx(0.5 * coherence(still), rel=1e-4)
    assert coherence(train(task, hook)) < 0.8 * coherence(train(task))


@tasks
def test_fitting_changes_the_dictionaries_and_nothing_else(train, task):
    options = {**ZERO_LR, 'model.backbone.stem': 'conv'}
    plain, fitted = train(task, **options), train(task, FIT, **options)
    before, after = plain.model.state_dict(), fitted.model.state_dict()
    changed = {
        name.split('.')[-1]
        for name in before
        # The statistics follow the random crops; their count must not move.
        if 'running' not in name and not torch.equal(before[name], after[name])
    }
    assert changed == {'dictionary'}
    # Three colours span few directions, and the atoms gather along them.
    assert coherence(fitted) > 1.3 * coherence(plain)


@pytest.mark.parametrize('resume', [True, False], ids=['resume', 'load_from'])
def test_fitting_leaves_loaded_dictionaries_alone(train, resume):
    runner = train('seg', FIT, load_from='seg.pth', resume=resume, **ZERO_LR)
    saved = weights('seg.pth')['backbone.layers.0.attn.dictionary']
    assert torch.equal(layers_of(runner)[0].dictionary, saved)


@pytest.mark.parametrize('hook', ['IncoherenceHook', 'DictionaryFitHook'])
def test_eq_2_needs_a_dic_attn_layer(train, hook):
    with pytest.raises(ValueError, match=f'{hook} found no Dic-Attn layer'):
        train(
            'seg',
            dict(type=f'mmdicattn.{hook}'),
            **{'model.backbone.attn_cfg': None},
        )


@pytest.mark.parametrize('update_buffers', [False, True])
def test_ema_validates_the_weights_that_it_saves(train, update_buffers):
    ema = dict(type='EMAHook', momentum=0.2, update_buffers=update_buffers)
    runner = train('seg', ema, **{'train_cfg.val_interval': 2})
    with_ema = logged(runner.work_dir)[-1]['aAcc']
    cfg = Config.fromfile('seg.py')
    cfg.work_dir = runner.work_dir
    cfg.load_from = f'{runner.work_dir}/iter_5.pth'
    assert Runner.from_cfg(cfg).test()['aAcc'] == with_ema


@pytest.mark.parametrize('steps, warns', [(1, True), (8, False)])
def test_the_code_error_is_logged_and_watched(train, capsys, steps, warns):
    train('seg', **{'model.backbone.attn_cfg.steps': steps})
    log = capsys.readouterr().out
    assert re.search(r'by Dic-Attn layer: [\d.]+%, [\d.]+%\n', log)
    assert ("Raise the layer's `steps`" in log) == warns


@pytest.mark.parametrize(
    'task, length, schedule',
    [
        ('seg', 'max_iters', dict(type='PolyLR', by_epoch=False)),
        ('cls', 'max_epochs', dict(type='CosineAnnealingLR', eta_min=0)),
    ],
)
def test_a_longer_resumed_run_follows_the_longer_schedule(
    train, task, length, schedule
):
    def rates(count, **options):
        warm_up = dict(type='LinearLR', end=4, by_epoch=False)
        options[f'train_cfg.{length}'] = count
        options['default_hooks.logger.interval'] = 1
        runner = train(task, param_scheduler=[warm_up, schedule], **options)
        rows = [row for row in logged(runner.work_dir) if 'lr' in row]
        return [row['lr'] for row in rows], runner.work_dir

    short, folder = rates(2)
    last = find_latest_checkpoint(folder)
    resumed, _ = rates(5, load_from=last, resume=True)
    assert resumed[0] > 0
    assert resumed == pytest.approx(rates(5)[0][len(short) :])


def test_the_code_error_is_zero_for_ridge_and_nan_for_nan():
    layer, tokens = DicAttn(8, coder='ridge'), torch.randn(9, 8)
    assert code_error(layer, tokens) < 1e-5
    assert str(code_error(layer, tokens / 0)) == 'nan'


@pytest.mark.parametrize('divisor', [0, 1])
def test_ridge_reports_nothing_but_a_nan(divisor):
    layer, hook = DicAttn(8, coder='ridge'), CodeErrorHook()
    hook.before_val_epoch(runner := Mock(model=layer))
    layer(torch.randn(1, 9, 8) / divisor)
    hook.after_val_epoch(runner)
    assert not runner.logger.info.called
    assert runner.logger.warning.called == (divisor == 0)


@pytest.mark.parametrize('broken', [0, 1])
def test_a_nan_in_one_layer_hides_no_other_warning(broken):
    model = nn.ModuleList(DicAttn(8, steps=1) for _ in range(2))
    runner, hook = Mock(model=model), CodeErrorHook(tolerance=1e-6)
    hook.before_val_epoch(runner)
    for index, layer in enumerate(model):
        layer(torch.randn(1, 9, 8) / (index != broken))
    hook.after_val_epoch(runner)
    nan, inexact = (c.args[0] for c in runner.logger.warning.call_args_list)
    assert f'layers [{broken}]' in nan
    assert re.match(r'Codes are up to [\d.]+%', inexact)


def test_sampling_reads_nothing_from_the_device():
    """A meta tensor has no values, so any read would raise."""
    layer = nn.Module()
    layer.forward = lambda x, mask: x
    sampler = TokenSampler([layer], size=4)
    x = torch.empty(2, 5, 8, device='meta')
    for mask in None, x[..., 0] > 0, None:
        layer(x, mask=mask)
    assert sampler._kept[layer][1].shape == (4, 8)


def test_tokens_are_sampled_from_every_call_but_not_from_padding():
    layer = DicAttn(2)
    sampler = TokenSampler([layer], size=40)
    mask = (torch.arange(100) < 50)[None]
    for value in (1.0, 2.0):
        layer(mask[..., None] * torch.full((2,), value), mask=mask)
    sampler.close()
    layer(torch.full((1, 500, 2), 3.0))
    assert sampler.tokens[layer].shape == (40, 2)
    assert sampler.tokens[layer].unique().tolist() == [1.0, 2.0]


def test_padding_does_not_fill_a_short_sample():
    layer = DicAttn(2)
    sampler = TokenSampler([layer], size=40)
    layer(torch.arange(12.0).view(1, 6, 2), mask=torch.arange(6)[None] < 2)
    sampler.close()
    assert sorted(sampler.tokens[layer].tolist()) == [[0, 1], [2, 3]]
