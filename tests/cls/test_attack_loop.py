"""``AttackLoop`` in the stock Runner, and ``mmdicattn attack``."""

import copy
import json
import sys

import pytest
import torch
from helpers import cli, run
from mmengine import TRANSFORMS, Config
from mmengine.runner import Runner

from mmdicattn.cls import attack_loop

SCORES = ['accuracy/top1', 'fgsm/top1', 'pgd/top1', 'square/top1']
# The test set's classes are plain colours, far apart.
HARSH = dict(fgsm_eps=0.6, eps=0.9, queries=60)


@pytest.fixture
def build(project, tmp_path):
    def build(config='cls.py', options=(), **budget):
        cfg = Config.fromfile(config)
        cfg.work_dir, cfg.load_from = str(tmp_path), config[:-2] + 'pth'
        cfg.test_cfg = dict(type='mmdicattn.AttackLoop', queries=5) | budget
        cfg.merge_from_dict(dict(options))
        return Runner.from_cfg(cfg)

    return build


@pytest.mark.parametrize('fp16', [False, True])
def test_large_budgets_break_the_model(build, capsys, fp16):
    scores = build(fp16=fp16, **HARSH).test()
    assert scores['accuracy/top1'] == scores['accuracy/top5'] == 100
    assert scores['pgd/top1'] == 0
    assert scores['square/top1'] < 50
    # How much one step breaks varies with the training's seed.
    assert scores['fgsm/top1'] < 100
    assert 'hiding its gradients' not in capsys.readouterr().out


def test_the_default_budgets_are_the_papers(build, monkeypatch):
    calls = {}
    for name in ('fgsm', 'pgd', 'square'):

        def record(model, images, labels, *budget, name=name):
            calls[name] = budget, model(images).dtype
            return images

        monkeypatch.setattr(attack_loop, name, record)
    scores = build(fp16=True).test()
    assert [scores[name] for name in SCORES] == [100] * 4
    assert calls == dict(
        fgsm=((4 / 255,), torch.float32),
        pgd=((8 / 255, 10, 0), torch.float32),
        square=((8 / 255, 5, 0), torch.bfloat16),
    )


def test_an_image_that_was_wrong_stays_wrong(build):
    runner = build(**HARSH)
    runner.model.head.fc.register_forward_hook(lambda *io: io[-1].roll(1, 1))
    scores = runner.test()
    assert [scores[name] for name in SCORES] == [0] * 4


def test_hidden_gradients_are_reported(build, capsys):
    runner = build(**HARSH)
    # Rounding barely changes the scores, and its gradient is zero.
    runner.model.head.fc.register_forward_hook(
        lambda *io: (io[-1] * 1000).round() / 1000
    )
    scores = runner.test()
    assert scores['square/top1'] < scores['pgd/top1']
    assert scores['fgsm/top1'] == 100
    assert 'hiding its gradients' in capsys.readouterr().out


def test_the_model_is_left_alone(build):
    """This one has BatchNorm, frozen weights and recomputed blocks."""
    resnet = dict(type='ResNet_CIFAR', depth=18, stem_channels=4)
    resnet.update(base_channels=2, frozen_stages=1, with_cp=True)
    options = {'model.backbone': dict(resnet, _delete_=True)}
    runner = build(options=dict(options, load_from=None))
    model = runner.model.train()
    model.head.fc.bias.data[0] = 10  # Some images are right, and attacked.
    model.head.fc.weight.grad = torch.ones_like(model.head.fc.weight)
    state = copy.deepcopy(model.state_dict())
    trainable = [weight.requires_grad for weight in model.parameters()]

    assert runner.test()['accuracy/top1'] > 0
    torch.testing.assert_close(model.state_dict(), state, rtol=0, atol=0)
    assert trainable == [weight.requires_grad for weight in model.parameters()]
    (grad,) = (w.grad for w in model.parameters() if w.grad is not None)
    assert (grad == 1).all()


def test_a_bad_budget_is_named(build):
    runner = build()
    for name, value in [
        ('eps', 8),
        ('eps', float('nan')),
        ('eps', '8/0'),
        ('fgsm_eps', 0),
        ('steps', 2.5),
        ('queries', 0),
        ('seed', -1),
    ]:
        loop = {'type': 'mmdicattn.AttackLoop', name: value}
        with pytest.raises(ValueError, match=f'^{name} '):
            runner.build_test_loop(loop)


def test_a_segmenter_is_refused(build):
    with pytest.raises(ValueError, match='Only an mmpretrain classifier'):
        build('seg.py').test()
    with pytest.raises(SystemExit, match='attack is for classification'):
        cli('attack', 'seg.py', 'seg.pth')


@pytest.mark.parametrize(
    ('step', 'message'),
    [
        (dict(type='Normalize', mean=[9] * 3, std=[9] * 3), '8-bit pixels'),
        (dict(type='RandomResize', scale=[(8, 8), (64, 64)]), 'one size'),
        (lambda sample: dict(img=sample['img']), 'one true label'),
        (lambda sample: dict(sample, gt_label=10), 'labels outside'),
    ],
)
def test_unsuitable_data_is_refused(build, step, message):
    runner = build(
        options={'test_dataloader.collate_fn.type': 'pseudo_collate'}
    )
    if isinstance(step, dict):
        step = TRANSFORMS.build(step)
    runner.test_dataloader.dataset.pipeline.transforms.insert(-1, step)
    with pytest.raises(ValueError, match=message):
        runner.test()


def test_the_command_agrees_on_one_process_and_two(project, tmp_path, capsys):
    command = ['attack', 'cls.py', 'cls.pth', '--work-dir', tmp_path]
    command += ['--eps', '170/255', '--fgsm-eps', 0.25, '--queries', 20]
    cli(*command, '--out', tmp_path / 'new/one.json')
    one = json.loads((tmp_path / 'new/one.json').read_text())
    rows = [
        [cell.strip() for cell in line.split('|')[1:-1]]
        for line in capsys.readouterr().out.splitlines()
        if line.startswith('| ')
    ]
    budgets = ['', '63.75/255', '170/255, 10 steps', '170/255, 20 queries']
    assert [row[1:] for row in rows[1:]] == [
        [budget, f'{one[name]:.2f}']
        for budget, name in zip(budgets, SCORES, strict=True)
    ]
    assert 0 < one['square/top1'] < 100

    # Seven images: one process gets a repeat, which must not count.
    command += ['--nproc', 2, '--out', tmp_path / 'two.json']
    output = run(sys.executable, '-m', 'mmdicattn', *command)
    assert output.count('| Square') == 1
    assert json.loads((tmp_path / 'two.json').read_text()) == one
