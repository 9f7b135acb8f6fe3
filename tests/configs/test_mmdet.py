"""The backbone in a third project, on the stock Runner."""

import sys
from importlib.util import find_spec
from pathlib import Path

import mmengine
import pytest
import torch
from helpers import SCENES, cli, logged, run, write_coco
from mmengine.registry import MODELS, init_default_scope

from mmdicattn.runtime.config import load_config

EXAMPLE = 'mmdet/detr_dicattn_coco'
DUMPED_CONFIG = 'work_dirs/det/det.py'
SMALL_CONFIG = """
_base_ = __import__('mmdicattn') and 'mmdicattn::mmdet/detr_dicattn_coco.py'

attention = dict(embed_dims=32, num_heads=2, dropout=0.0)
layer = dict(
    self_attn_cfg=attention,
    ffn_cfg=dict(embed_dims=32, feedforward_channels=32, ffn_drop=0.0),
)
model = dict(
    num_queries=3,
    backbone=dict(img_size=48, patch_size=8, embed_dims=16, num_layers=2),
    neck=dict(in_channels=[16], out_channels=32),
    encoder=dict(num_layers=1, layer_cfg=layer),
    decoder=dict(
        num_layers=1, layer_cfg=dict(layer, cross_attn_cfg=attention)
    ),
    positional_encoding=dict(num_feats=16),
    bbox_head=dict(num_classes=2, embed_dims=32),
    test_cfg=dict(max_per_img=1),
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
optim_wrapper = dict(optimizer=dict(lr=3e-3))
param_scheduler = [dict(type='PolyLR', by_epoch=True)]
train_cfg = dict(max_epochs=40, val_interval=40)
default_hooks = dict(logger=dict(interval=1), checkpoint=dict(interval=40))
log_processor = dict(window_size=1)
randomness = dict(seed=0)
"""


@pytest.fixture(scope='module')
def trained_detector(tmp_path_factory):
    """A folder in which mmdet's own, unmodified script has trained."""
    folder = tmp_path_factory.mktemp('detection')
    write_coco(folder / 'data/coco')
    (folder / 'det.py').write_text(SMALL_CONFIG)
    tools = Path(find_spec('mmdet').origin).parent / '.mim' / 'tools'
    run(sys.executable, tools / 'train.py', 'det.py', cwd=folder)
    (folder / 'det.pth').symlink_to('work_dirs/det/epoch_40.pth')
    return folder


@pytest.fixture
def detector(trained_detector, monkeypatch):
    monkeypatch.chdir(trained_detector)


def test_the_example_builds_at_its_size_and_takes_a_step():
    from mmdet.testing import demo_mm_inputs

    cfg = load_config(EXAMPLE)
    init_default_scope(cfg.default_scope)
    model = MODELS.build(cfg.model)
    C = 384  # Patches and positions; two norms, Dic-Attn and MLP; a norm.
    block = 4 * C + C * (2 * C + 1) + 1 + 8 * C * C + 5 * C
    count = sum(p.numel() for p in model.backbone.parameters())
    assert count == (3 * 16**2 + 50**2) * C + 12 * block + 2 * C

    batch = demo_mm_inputs(2, [(3, 50, 70), (3, 64, 40)], num_items=[2, 1])
    losses = model(**model.data_preprocessor(batch, True), mode='loss')
    model.parse_losses(losses)[0].backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())
    assert model.backbone.layers[0].attn.dictionary.grad.any()


def test_the_pyramid_learns_under_an_fpn():
    from mmdet.testing import demo_mm_inputs

    cfg = load_config('mmdet/retinanet_pyramid_coco')
    init_default_scope(cfg.default_scope)
    cfg.model.neck.out_channels = 16
    cfg.model.bbox_head.update(
        in_channels=16, feat_channels=16, stacked_convs=0
    )
    model = MODELS.build(cfg.model)
    model.init_weights()
    optimiser = mmengine.optim.build_optim_wrapper(model, cfg.optim_wrapper)
    batch = demo_mm_inputs(2, [(3, 70, 90), (3, 64, 96)], num_items=[2, 1])
    losses = [model.train_step(batch, optimiser)['loss'] for _ in range(6)]
    assert losses[-1] < 0.95 * losses[0]
    assert all(
        p in optimiser.optimizer.state for p in model.backbone.parameters()
    )


def test_training_lowers_the_loss_and_is_scored(detector):
    first, *_, last, scores = logged('work_dirs/det')
    assert last['loss'] < first['loss'] * 0.6
    assert 'coco/bbox_mAP' in scores


def test_our_command_trains_as_mmdets_script_does(detector, tmp_path):
    options = ['--cfg-options', 'train_cfg.max_epochs=2', '--no-validate']
    cli('train', DUMPED_CONFIG, '--work-dir', tmp_path, *options)
    ours, theirs = (
        [row['loss'] for row in logged(folder)[:2]]
        for folder in (tmp_path, 'work_dirs/det')
    )
    assert ours == pytest.approx(theirs, rel=1e-5)


def test_our_command_predicts_as_mmdets_api_does(detector, tmp_path):
    from mmdet.apis import inference_detector, init_detector

    flags = ['--out', tmp_path / 'boxes.pkl', '--work-dir', tmp_path]
    cli('test', DUMPED_CONFIG, 'det.pth', *flags, '--show-dir', 'drawn')
    results = mmengine.load(tmp_path / 'boxes.pkl')
    assert (
        len(results) == len(list(Path('drawn').glob('*.png'))) == len(SCENES)
    )

    model = init_detector(DUMPED_CONFIG, 'det.pth', device='cpu')
    for result in results:
        expected = inference_detector(model, result['img_path']).pred_instances
        assert expected.bboxes.shape == (1, 4)
        torch.testing.assert_close(
            result['pred_instances'], expected.to_dict()
        )


def test_without_mmdet_the_message_has_the_install_command(monkeypatch):
    monkeypatch.setattr('mmengine.config.config.is_installed', lambda _: False)
    with pytest.raises(SystemExit, match='Run `pip install mmdet`'):
        cli('train', EXAMPLE)
