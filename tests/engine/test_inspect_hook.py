import sys

import pytest
import torch
from helpers import finish, free_port, logged, start
from mmengine.config import Config
from mmengine.runner import Runner
from PIL import Image

HOOK = dict(type='mmdicattn.InspectHook', interval=2, num_images=2)
# Dropout, batch statistics and random crops would each show a disturbance.
FRAGILE = {
    'model.backbone.stem': 'conv',
    'model.backbone.drop_rate': 0.2,
    'model.backbone.with_cp': True,
    'param_scheduler': None,
    'default_hooks.checkpoint': None,
}
NO_VALIDATION = dict(val_cfg=None, val_dataloader=None, val_evaluator=None)
TWO_RANKS = """
import os, sys, torch
from mmengine import Config
from mmengine.runner import Runner

results = []
for hooks in [], [{hook}]:
    cfg = Config.fromfile('seg.py')
    cfg.merge_from_dict({options})
    cfg.train_cfg.max_iters = 3
    cfg.update(launcher='pytorch', work_dir=sys.argv[1], custom_hooks=hooks)
    results.append(Runner.from_cfg(cfg).train().state_dict())
torch.testing.assert_close(*results, rtol=0, atol=0)
os._exit(0)  # The stock Runner leaves gloo threads, which can abort an exit.
"""


def train(task, folder, *hooks, **options):
    cfg = Config.fromfile(f'{task}.py')
    cfg.train_cfg.update(
        dict(max_iters=3) if task == 'seg' else dict(max_epochs=1)
    )
    cfg.visualizer.name = cfg.work_dir = str(folder)
    cfg.merge_from_dict(FRAGILE | options | dict(custom_hooks=list(hooks)))
    return Runner.from_cfg(cfg).train().state_dict()


def steps_in(folder):
    key = 'inspect/zero_codes/layers.1'
    return [row['step'] for row in logged(folder) if 0 < row.get(key, 0) < 1]


@pytest.mark.parametrize(
    'task, interval, options, steps',
    [('seg', 2, NO_VALIDATION, [0, 2, 3]), ('cls', 4, {}, [0, 4, 6])],
)
def test_it_sends_the_figures_and_leaves_the_training_as_it_was(
    project, tmp_path, task, interval, options, steps
):
    plain = train(task, tmp_path / 'plain', **options)
    hook = dict(HOOK, interval=interval, num_shown=1)
    watched = train(task, tmp_path / 'watched', hook, **options)
    torch.testing.assert_close(watched, plain, rtol=0, atol=0)
    assert steps_in(tmp_path / 'watched') == steps
    files = tmp_path.glob(f'watched/*/vis_data/vis_image/*_{steps[-1]}.png')
    pictures = {file.stem[8:-2]: Image.open(file) for file in files}
    assert sorted(pictures) == [
        'atoms_layers.0',
        'atoms_layers.1',
        'blocks',
        'image1_blocks',
        'image1_classes',
    ]
    if task == 'cls':  # The data's first image is red.
        red, _, blue = pictures['image1_classes'].getpixel((60, 80))
        assert red > 150 > blue


def test_two_processes_train_as_they_do_without_it(project, tmp_path):
    options = FRAGILE | NO_VALIDATION
    script = TWO_RANKS.format(hook=dict(HOOK, num_shown=1), options=options)
    group = dict(
        MASTER_ADDR='127.0.0.1', MASTER_PORT=free_port(), WORLD_SIZE=2
    )
    command = sys.executable, '-c', script, tmp_path
    ranks = [start(*command, RANK=r, LOCAL_RANK=r, **group) for r in (0, 1)]
    for rank in ranks:
        finish(rank)
    assert steps_in(tmp_path) == [0, 2, 3]


def test_a_model_without_attention_is_refused(project, tmp_path):
    with pytest.raises(ValueError, match='nothing to inspect'):
        train('seg', tmp_path, HOOK, **{'model.backbone.attn_cfg': None})
