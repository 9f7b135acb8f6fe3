"""The whole job, which each stack's make target runs on its own libraries."""

import json
from importlib.util import find_spec

import pytest
import torch
from helpers import (
    ROOT,
    SCENES,
    cli,
    logged,
    weights,
    write_coco,
    write_config,
)
from mmengine.runner import Runner
from packaging.requirements import Requirement

from mmdicattn.validation import has_torch, require_torch

RETINANET = """
model = dict(
    backbone=dict(
        arch=dict(
            _delete_=True, embed_dims=[16] * 4, depths=[1] * 4, mlp_ratio=1
        ),
        stem_stride=2,
    ),
    neck=dict(in_channels=[16] * 4, out_channels=16, num_outs=3),
    bbox_head=dict(
        num_classes=2,
        in_channels=16,
        feat_channels=16,
        stacked_convs=1,
        anchor_generator=dict(strides=[4, 8, 16], ratios=[1.0]),
    ),
)
dataset = dict(
    metainfo=dict(classes=('red', 'blue')),
    pipeline=[
        dict(type='LoadImageFromFile'),
        dict(type='Resize', scale_factor=1.0),
        dict(type='LoadAnnotations'),
        dict(type='PackDetInputs'),
    ],
)
loader = dict(num_workers=0, persistent_workers=False, dataset=dataset)
train_dataloader = dict(loader, batch_size=4)
val_dataloader = test_dataloader = loader
optim_wrapper = dict(optimizer=dict(lr=4e-3))
param_scheduler = [dict(type='PolyLR', by_epoch=True)]
train_cfg = dict(max_epochs=200, val_interval=200)
default_hooks = dict(checkpoint=dict(interval=200))
randomness = dict(seed=0)
"""


class PowerCut(BaseException):
    pass


@pytest.mark.parametrize(
    'task, every, last, metric',
    [
        ('seg', 20, 'iter_40.pth', 'aAcc'),
        ('cls', 4, 'epoch_8.pth', 'accuracy/top1'),
    ],
)
def test_a_config_trains_resumes_and_is_tested(
    project, tmp_path, monkeypatch, task, every, last, metric
):
    train = ['train', f'{task}.py', '--work-dir', tmp_path / 'run']
    train += ['--cfg-options', f'default_hooks.checkpoint.interval={every}']
    call_hook = Runner.call_hook

    def stop_at_step_30(runner, name, **kwargs):
        if name == 'before_train_iter' and runner.iter == 30:
            raise PowerCut
        call_hook(runner, name, **kwargs)

    with monkeypatch.context() as patch, pytest.raises(PowerCut):
        patch.setattr(Runner, 'call_hook', stop_at_step_30)
        cli(*train)
    cli(*train, '--resume')
    resumed = tmp_path / 'run' / last
    assert logged(tmp_path / 'run')[0]['step'] > 20
    torch.testing.assert_close(weights(resumed), weights(f'{task}.pth'))

    scores = tmp_path / 'scores.json'
    flags = ['--out', scores, '--out-item', 'metrics']
    cli('test', f'{task}.py', resumed, *flags, '--work-dir', tmp_path / 'test')
    assert json.loads(scores.read_text())[metric] > 70


@pytest.mark.skipif(not find_spec('mmcv._ext'), reason='NMS is compiled')
def test_retinanet_detects_on_the_pyramid(tmp_path, monkeypatch):
    from mmdet.apis import inference_detector, init_detector
    from torchvision.ops import box_iou

    monkeypatch.chdir(tmp_path)
    write_coco(tmp_path / 'data/coco')
    write_config(
        tmp_path / 'det.py', 'mmdet/retinanet_pyramid_coco.py', RETINANET
    )
    cli('train', 'det.py')
    model = init_detector(
        'det.py', 'work_dirs/det/epoch_200.pth', device='cpu'
    )
    for i, (_, (x, y, w, h), label) in enumerate(SCENES, 1):
        image = f'data/coco/train2017/{i}.png'
        found = inference_detector(model, image).pred_instances
        assert found.labels[0] == label and found.scores[0] > 0.5
        truth = torch.tensor([[x, y, x + w, y + h]])
        assert box_iou(found.bboxes[:1], truth) > 0.7
        # Several anchors fit each object, and only NMS removes the others.
        same = found.bboxes[found.labels == label]
        assert box_iou(same, same).triu(1).max() <= 0.5


def requirements(name):
    lines = (ROOT / name).read_text().splitlines()
    return [Requirement(line) for line in lines if not line.startswith('#')]


def test_no_requirement_replaces_what_the_user_has():
    for needed in requirements('requirements.txt'):
        assert not (needed.specifier and needed.name in ('torch', 'numpy'))
        assert not needed.name.startswith(('mm', 'onedl', 'torchvision'))
    classic = [x.name for x in requirements('requirements/classic.txt')]
    assert not [x for x in classic if x.startswith(('torch', 'mmcv'))]
    fork = [x.name for x in requirements('requirements/onedl.txt')]
    assert not [x for x in fork if x.startswith('mm') or x == 'torch']


@pytest.mark.parametrize(
    'version, is_enough',
    [
        ('2.1.2.post104', False),
        ('2.6.1+cu126', False),
        ('2.7.0a0+git1234', True),
        ('2.10.0', True),
    ],
)
def test_a_feature_names_the_torch_it_needs(monkeypatch, version, is_enough):
    monkeypatch.setattr(torch, '__version__', type(torch.__version__)(version))
    assert has_torch('2.7') == is_enough
    if not is_enough:
        with pytest.raises(ValueError, match='ONNX needs torch 2.7 or later'):
            require_torch('2.7', 'ONNX')
