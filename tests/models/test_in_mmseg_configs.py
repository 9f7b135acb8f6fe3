"""DicAttnViT in mmseg's own configs, and with checkpoints that do not fit."""

from pathlib import Path
from unittest import mock

import mmseg
import pytest
import torch
from helpers import assert_near, cli
from mmengine import Config, init_default_scope
from mmengine.model import revert_sync_batchnorm
from mmengine.structures import PixelData
from mmseg.models import SwinTransformer, VisionTransformer
from mmseg.registry import MODELS
from mmseg.structures import SegDataSample

from mmdicattn import DicAttnPyramid, DicAttnViT
from mmdicattn.compat.pretrained import checked_pretrained

CONFIGS = Path(mmseg.__file__).parent / '.mim/configs/_base_/models'
SMALL = dict(img_size=32, patch_size=8, embed_dims=16, num_layers=2)


def narrowed(value):
    """Shrink the widths, and leave every argument in place."""
    if isinstance(value, dict):
        return {key: narrowed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(narrowed, value))
    return 48 if value in (768, 1024) else value


@pytest.mark.parametrize(
    'name',
    ['upernet_vit-b16_ln_mln', 'dpt_vit-b16', 'setr_naive', 'setr_pup']
    + ['setr_mla', 'segmenter_vit-b16_mask'],
)
def test_changing_the_type_is_enough_to_train(name, tmp_path):
    init_default_scope('mmseg')
    cfg = Config(narrowed(Config.fromfile(CONFIGS / f'{name}.py').to_dict()))
    source = MODELS.build(cfg.model.backbone)
    torch.save(source.state_dict(), tmp_path / 'vit.pth')
    cfg.model.pretrained = str(tmp_path / 'vit.pth')
    cfg.model.backbone.type = 'mmdicattn.DicAttnViT'
    model = revert_sync_batchnorm(MODELS.build(cfg.model))
    model.init_weights()
    ours, theirs = (
        x.layers[1].ffn.layers[1] for x in (model.backbone, source)
    )
    assert torch.equal(ours.weight, theirs.weight)

    labels = PixelData(data=torch.randint(2, (1, 32, 32)))
    samples = [SegDataSample(gt_sem_seg=labels)] * 2
    losses = model(torch.randn(2, 3, 32, 32), samples, mode='loss')
    model.parse_losses(losses)[0].backward()
    gradient = model.backbone.layers[0].attn.dictionary.grad
    assert gradient.isfinite().all() and gradient.any()


def test_class_tokens_and_bilinear_positions_are_mmsegs():
    shared = dict(SMALL, output_cls_token=True, interpolate_mode='bilinear')
    theirs = VisionTransformer(**shared, num_heads=2)
    theirs.init_weights()
    attention = dict(type='mmdicattn.SelfAttention')
    ours = DicAttnViT(**shared, num_heads=2, attn_cfg=attention)
    ours.load_state_dict(theirs.state_dict())
    x = torch.randn(2, 3, 40, 56)
    for actual, expected in zip(*ours(x), *theirs(x), strict=True):
        assert_near('output', actual, expected, 1e-5)


@pytest.mark.parametrize(
    'arguments, message',
    [
        (dict(num_head=3), "unexpected keyword argument 'num_head'"),
        (dict(act_cfg=dict(type='ReLU')), 'act_cfg must be GELU'),
        (dict(interpolate_mode='area'), "'bilinear'., got 'area'"),
        (dict(output_cls_token=True, with_cls_token=False), 'needs with_cls'),
        (dict(pretrained='a.pth', init_cfg=[{}]), 'not both'),
    ],
)
def test_what_cannot_be_honoured_is_refused(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        DicAttnViT(**SMALL, **arguments)


@pytest.mark.parametrize(
    'build',
    [
        lambda **x: DicAttnViT(**SMALL, **x),
        lambda **x: DicAttnPyramid('xs', **x),
    ],
)
def test_a_whole_checkpoint_without_a_prefix_names_it(build, tmp_path):
    weights = build().state_dict(prefix='backbone.')
    torch.save(dict(state_dict=weights), path := tmp_path / 'whole.pth')
    init_cfg = dict(type='Pretrained', checkpoint=str(path))
    with pytest.raises(
        ValueError, match="No weight .* Set prefix='backbone.'"
    ):
        build(init_cfg=init_cfg).init_weights()
    model = build(init_cfg=dict(init_cfg, prefix='backbone.'))
    model.init_weights()
    torch.testing.assert_close(model.state_dict(prefix='backbone.'), weights)


@pytest.mark.parametrize(
    'build',
    [
        lambda **x: VisionTransformer(**SMALL, num_heads=2, **x),
        lambda **x: SwinTransformer(embed_dims=24, depths=[1] * 4, **x),
    ],
)
def test_mmsegs_own_loaders_refuse_other_keys(build, tmp_path):
    weights, path = build().state_dict(), tmp_path / 'weights.pth'
    init_cfg = dict(type='Pretrained', checkpoint=str(path))
    torch.save({f'encoder.{key}': x for key, x in weights.items()}, path)
    with (
        pytest.raises(ValueError, match="No weight .* without 'encoder.'"),
        checked_pretrained(model := build(init_cfg=init_cfg)),
    ):
        model.init_weights()
    torch.save(weights, path)
    model = build(init_cfg=init_cfg)
    model.init_weights()
    torch.testing.assert_close(model.state_dict(), weights)


def test_a_checkpoint_of_another_width_is_refused(tmp_path):
    wider = DicAttnViT(**dict(SMALL, embed_dims=24))
    torch.save(wider.state_dict(), path := tmp_path / 'vit.pth')
    with pytest.raises(ValueError, match=r'No weight .* 24\) in the file'):
        DicAttnViT(**SMALL, pretrained=str(path)).init_weights()


def test_a_checkpoint_that_hardly_fits_gets_a_warning(tmp_path):
    torch.save(dict(cls_token=torch.ones(1, 1, 16)), path := tmp_path / 'a.pt')
    with mock.patch('mmdicattn.compat.pretrained.print_log') as log:
        DicAttnViT(**SMALL, pretrained=str(path)).init_weights()
    assert 'Only 16 of the' in log.call_args.args[0]


def test_load_from_a_bare_backbone_is_refused(project, tmp_path):
    torch.save(DicAttnViT(**SMALL).state_dict(), path := tmp_path / 'vit.pth')
    with pytest.raises(SystemExit, match="No weight .* backbone's init_cfg"):
        cli(
            'train',
            'seg.py',
            '--work-dir',
            tmp_path,
            '--cfg-options',
            f'load_from={path}',
        )
