"""What would stop a training later stops it before the first step."""

import resource
import shutil
import signal
from importlib import import_module
from types import SimpleNamespace

import pytest
import torch
from faults import forked
from helpers import cli, forget_runners, logged, weights, write_ade20k
from mmengine.hooks import Hook
from mmengine.registry import HOOKS
from mmseg.datasets import ADE20KDataset

from mmdicattn import peers
from mmdicattn.engine import checkpoint_room, data_check
from mmdicattn.engine.standard_sets import wrong_counts
from mmdicattn.workflows.train import train

ADE = 'data/ade/ADEChallengeData2016'
BRIEF = {'train_cfg.max_iters': 3}
SAVER = 'default_hooks.checkpoint'


@pytest.fixture
def run(project, tmp_path):
    def run(options, config='seg.py', folder='run'):
        forget_runners()
        return train(config, work_dir=tmp_path / folder, cfg_options=options)

    return run


def log_of(folder):
    return sorted(folder.glob('*/*.log'))[-1].read_text()


@pytest.mark.parametrize(
    'options, message',
    [
        ({f'{SAVER}.save_best': 'mDice'}, "save_best is 'mDice'.*aAcc, mIoU"),
        ({f'{SAVER}.filename_tmpl': '{step}.pth'}, 'filename_tmpl'),
        ({'val_evaluator.iou_metrics': ['IoU']}, 'not supported'),
        ({'model.test_cfg.stride': (0, 0)}, 'zero'),
        ({'val_evaluator': [dict(type='IoUMetric')] * 2}, 'same metric name'),
        (
            dict(
                custom_hooks=[
                    dict(type='EarlyStoppingHook', monitor='acc', strict=True)
                ]
            ),
            "monitor is 'acc'",
        ),
    ],
)
def test_a_late_failure_comes_first(run, tmp_path, options, message):
    with pytest.raises((KeyError, ValueError), match=message):
        run(options)
    assert 'Iter(train)' not in log_of(tmp_path / 'run')


@pytest.mark.parametrize('split', ['training', 'validation'])
def test_a_bad_file_beyond_the_first_few_is_named(run, tmp_path, split):
    write_ade20k(root := tmp_path / 'data')
    mask = root / f'annotations/{split}/3.png'
    mask.unlink() if split == 'training' else mask.write_bytes(b'\x89PNG')
    options = {
        f'{x}_dataloader.dataset.data_root': str(root)
        for x in ('train', 'val')
    }
    with pytest.raises(ValueError, match=f'{split}/3.png'):
        run({**options, 'default_hooks.data_check.num_samples': 2})
    assert 'Iter(train)' not in log_of(tmp_path / 'run')


@HOOKS.register_module(force=True)
class AddsAScore(Hook):
    def after_val_epoch(self, runner, metrics=None):
        metrics['own_acc'] = 1.0


@pytest.mark.parametrize(
    'name, hooks', [('mPA', []), ('own_acc', [dict(type='AddsAScore')])]
)
def test_the_best_may_follow_a_hooks_score(run, tmp_path, name, hooks):
    run({**BRIEF, f'{SAVER}.save_best': name, 'custom_hooks': hooks})
    assert (tmp_path / f'run/best_{name}_iter_3.pth').exists()


@pytest.mark.parametrize('task', ['seg', 'cls'])
def test_the_trial_leaves_no_trace(run, tmp_path, monkeypatch, capsys, task):
    """With mmengine's own random streams, which any extra draw would shift."""
    kinds = 'DicAttn', *peers.__all__
    extra = dict(
        seg=f"""
model = dict(backbone=dict(
    num_layers={len(kinds)},
    attn_cfg={[dict(type=f'mmdicattn.{kind}') for kind in kinds]},
))
train_cfg = dict(max_iters=4, val_interval=2)
val_dataloader = dict(num_workers=1, persistent_workers=True)
default_hooks = dict(checkpoint=dict(save_best='mIoU'))
""",
        cls='train_cfg = dict(max_epochs=2, val_interval=1)',
    )
    (config := tmp_path / 'noisy.py').write_text(
        f'_base_ = [{str(tmp_path.cwd() / f"{task}.py")!r}]\n'
        "del _base_.default_hooks['exact_resume']\n"
        "custom_hooks = [dict(type='EMAHook', momentum=0.2)]\n" + extra[task]
    )
    outcomes = []
    for name in 'with', 'without':
        last = run({'model.backbone.drop_path_rate': 0.5}, config, name)
        scores = [
            {k: x for k, x in row.items() if 'time' not in k}
            for row in logged(tmp_path / name)
        ]
        files = sorted(x.name for x in (tmp_path / name).glob('*.pth'))
        state = weights(last)
        lines = ''.join(capsys.readouterr()).count('\n')
        outcomes.append((state, scores, files, lines))
        monkeypatch.setattr(data_check, 'try_validation', lambda *_, **__: 0)
    first, second = outcomes
    torch.testing.assert_close(first[0], second[0], rtol=0, atol=0)
    assert first[1:] == second[1:]


def test_the_trial_keeps_no_prediction(run, tmp_path):
    options = {'val_evaluator.output_dir': str(tmp_path / 'maps')}
    run({**BRIEF, **options, 'train_cfg.val_begin': 9})
    assert not any((tmp_path / 'maps').iterdir())


def set_free(monkeypatch, size):
    usage = SimpleNamespace(free=size)
    monkeypatch.setattr(checkpoint_room.shutil, 'disk_usage', lambda _: usage)


@pytest.mark.parametrize('keep, most', [(2, 3), (-1, 6)])
def test_the_room_is_that_of_the_real_files(run, monkeypatch, keep, most):
    options = {
        'model.backbone.mlp_ratio': 512,  # So that the weights dominate.
        'train_cfg.max_iters': 6,
        f'{SAVER}.interval': 1,
        f'{SAVER}.max_keep_ckpts': keep,
    }
    with open(run(options), 'rb') as file:
        peak = most * len(file.read())
    set_free(monkeypatch, 0.9 * peak)
    with pytest.raises(ValueError, match=f'needs .* for {most} checkpoints'):
        run(options, folder='small')
    set_free(monkeypatch, 1.1 * peak)
    run(options, folder='enough')


def test_a_resumed_run_counts_the_files_that_it_has(
    project, tmp_path, monkeypatch
):
    folder = shutil.copytree('work_dirs/seg', tmp_path / 'run')
    set_free(monkeypatch, 0)
    flags = '--work-dir', folder, '--resume', '--cfg-options'
    with pytest.raises(ValueError, match='for 2 checkpoints'):
        train(
            'seg.py',
            work_dir=folder,
            resume='auto',
            cfg_options={'train_cfg.max_iters': 1000},
        )
    cli('train', 'seg.py', *flags, 'train_cfg.max_iters=40')  # It is done.


def test_a_limit_that_free_space_does_not_show(project, tmp_path):
    def limit():
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))

    flags = '--work-dir', tmp_path / 'run'
    ended = forked(tmp_path / 'output', limit, 'train', 'seg.py', *flags)
    assert ended.code == 1 and 'cannot take a checkpoint' in ended.output
    assert 'Iter(train)' not in ended.output


def test_wrong_counts_come_first_and_after_the_scores(run, tmp_path, capsys):
    def lines_with(*words):
        lines = ''.join(capsys.readouterr()).splitlines()
        return [x for x in lines if any(word in x for word in words)]

    last = run(BRIEF)
    first, step, scores, again = lines_with('ADE20K has', '[1/3]', 'mIoU: ')
    line = (
        'This ADE20K has 8 images in training, where the full set has 20,210, '
        'and 5 images in validation, where the full set has 2,000.'
    )
    assert line in first and line in again
    assert 'Iter(train)' in step and 'Iter(val)' in scores
    cli('test', 'seg.py', last, '--work-dir', tmp_path / 'test')
    first, scores, again = lines_with('ADE20K has', 'mIoU: ')
    assert 'has 5 images' in first and 'has 5 images' in again
    assert 'Iter(test)' in scores


def test_cifar_is_counted_and_a_held_out_part_is_not(run, tmp_path):
    whole = dict(
        type='mmdicattn.CIFAR10',
        data_root='data/cifar10',
        pipeline=[dict(type='PackInputs')],
    )
    held = dict(type='mmdicattn._Subset', dataset=whole, part='rest', limit=20)
    import_module('mmdicattn.workflows.reproduce.subset')
    options = {'train_dataloader.dataset': dict(held, _delete_=True)}
    run({**options, 'train_cfg.max_epochs': 1}, 'cls.py')
    assert (
        'This CIFAR-10 has 7 images in test, where the full set has 10,000.'
        in log_of(tmp_path / 'run')
    )


def test_only_the_standard_set_itself_is_counted(tmp_path_factory):
    def counted(root, **options):
        prefixes = dict(
            img_path='images/validation', seg_map_path='annotations/validation'
        )
        return wrong_counts(
            [ADE20KDataset(data_root=root, data_prefix=prefixes, **options)]
        )

    home = tmp_path_factory.mktemp('sets')
    for name in ADE, 'facades':
        write_ade20k(home / name)
    (home / 'some.txt').write_text('0\n')
    standard, own = str(home / ADE), str(home / 'facades')
    assert counted(standard)
    assert not counted(own)
    assert not counted(standard, indices=2)
    assert not counted(standard, ann_file=str(home / 'some.txt'))
    assert not counted(standard, metainfo=dict(classes=['wall', 'sky']))
    for index in range(5, 2000):
        (home / ADE / f'images/validation/{index}.jpg').touch()
    assert not counted(standard)
