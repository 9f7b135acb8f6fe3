import copy

import pytest
import torch
from helpers import assert_near
from mmengine.registry import MODELS, DefaultScope
from mmseg.models import VisionTransformer

from mmdicattn import DicAttn, DicAttnViT, SelfAttention

SMALL = dict(img_size=32, patch_size=8, embed_dims=16, num_layers=3)
LOCAL = dict(type='mmdicattn.DicAttn', local=True)
SA = dict(type='mmdicattn.SelfAttention', num_heads=2)


def vit(**arguments):
    return DicAttnViT(**{**SMALL, **arguments})


@pytest.mark.parametrize('size', [(32, 32), (48, 24), (37, 50)], ids=str)
@pytest.mark.parametrize(
    'shared', [{}, dict(final_norm=True, out_indices=(0, 2), patch_bias=True)]
)
def test_self_attention_gives_mmsegs_output(size, shared):
    stock = VisionTransformer(**SMALL, **shared, num_heads=2)
    stock.eval()
    for parameter in stock.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    ours = vit(attn_cfg=SA, **shared).eval()
    ours.load_state_dict(stock.state_dict())
    images = torch.randn(2, 3, *size)
    for actual, expected in zip(ours(images), stock(images), strict=True):
        assert_near('features', actual, expected, 1e-5)


@pytest.mark.parametrize('stem', ['patch', 'conv'])
@pytest.mark.parametrize('with_cls_token', [False, True])
@pytest.mark.parametrize(
    'size, grid', [((32, 32), (4, 4)), ((50, 17), (7, 3)), ((3, 5), (1, 1))]
)
def test_takes_any_image_size(stem, with_cls_token, size, grid):
    model = vit(
        stem=stem,
        attn_cfg=LOCAL,
        with_cls_token=with_cls_token,
        out_indices=(0, -1),
    )
    outs = model(torch.randn(2, 3, *size))
    assert [out.shape for out in outs] == [(2, 16, *grid)] * 2


@pytest.mark.parametrize('scope', ['mmseg', 'mmpretrain'])
def test_builds_in_each_scope_with_a_mixer_for_each_block(scope):
    cfg = dict(
        type='mmdicattn.DicAttnViT', attn_cfg=[LOCAL, SA, None], **SMALL
    )
    with DefaultScope.overwrite_default_scope(scope):
        model = MODELS.build(cfg)
    kinds = [type(block.attn) for block in model.layers]
    assert kinds == [DicAttn, SelfAttention, type(None)]


@pytest.mark.parametrize('attn_cfg, mixes', [(None, False), (LOCAL, True)])
def test_only_the_control_keeps_patches_apart(attn_cfg, mixes):
    images = torch.randn(1, 3, 32, 32, requires_grad=True)
    vit(attn_cfg=attn_cfg)(images)[0][0, 0, 0, 0].backward()
    assert bool(images.grad[..., 24:, 24:].any()) == mixes


@pytest.mark.parametrize('out_indices', [-1, 1])
def test_checkpointing_changes_no_gradient_and_none_is_missing(out_indices):
    images, gradients = torch.randn(4, 3, 32, 32), []
    for with_cp in (False, True):
        torch.manual_seed(0)
        model = vit(
            attn_cfg=[SA, LOCAL, None],
            out_indices=out_indices,
            final_norm=True,
            drop_path_rate=0.3,
            with_cp=with_cp,
        )
        model(images)[0].sin().sum().backward()
        trainable = [p for p in model.parameters() if p.requires_grad]
        gradients.append(torch.cat([p.grad.flatten() for p in trainable]))
    assert_near('gradients', *gradients, 1e-6)


def test_drop_path_rises_with_depth():
    blocks = vit(drop_path_rate=0.2).layers
    assert [block.drop_path.drop_prob for block in blocks] == [0, 0.1, 0.2]


def test_frozen_stages_do_not_move_in_training():
    model = vit(stem='conv', frozen_stages=2, final_norm=True).train()
    before = copy.deepcopy(model.state_dict())
    model(torch.randn(2, 3, 32, 32))[0].sin().sum().backward()
    torch.optim.SGD(model.parameters(), lr=1).step()
    moved = {
        name[:8] if name.startswith('layers') else name[:3]
        for name, tensor in model.state_dict().items()
        if not torch.equal(tensor, before[name])
    }
    assert moved == {'layers.2', 'ln1'}


def test_init_cfg_resizes_positions_from_their_true_grid(tmp_path):
    # 2 x 8 positions: a loader that assumed a square would see 4 x 4.
    source = vit(img_size=(16, 64)).eval()
    torch.nn.init.normal_(source.pos_embed)
    path = str(tmp_path / 'model.pth')
    torch.save(dict(state_dict=source.state_dict(prefix='backbone.')), path)
    init_cfg = dict(type='Pretrained', checkpoint=path, prefix='backbone')
    model = vit(img_size=32, init_cfg=init_cfg).eval()
    model.init_weights()
    images = torch.randn(1, 3, 32, 32)
    assert_near('features', model(images)[0], source(images)[0], 1e-5)
    assert model.pos_grid.tolist() == [4, 4]


@pytest.mark.parametrize('embed_dims', [16, 18])
def test_sincos_positions_depend_on_the_offset_alone(embed_dims):
    model = vit(img_size=(32, 48), embed_dims=embed_dims, pos_init='sincos')
    model.init_weights()
    grid = model.pos_embed[0, 1:].detach().unflatten(0, (4, 6))
    assert torch.pdist(grid.flatten(0, 1)).min() > 0.5
    # The first half of the channels gives the column, in whole waves.
    columns = grid[..., : 2 * -(-embed_dims // 4)]
    torch.testing.assert_close(columns, columns[:1].expand_as(columns))
    steps = columns[0].diff(dim=0).norm(dim=1)
    torch.testing.assert_close(steps, steps[:1].expand_as(steps))


def test_positions_load_with_and_without_a_class_token():
    with_token, without = vit(), vit(with_cls_token=False)
    for source, target in (vit(), without), (without, with_token):
        target.load_state_dict(source.state_dict(), strict=False)
        assert torch.equal(
            target.pos_embed[:, -16:], source.pos_embed[:, -16:]
        )


def test_positions_of_unknown_shape_are_refused():
    state = vit(img_size=(16, 48)).state_dict()
    del state['pos_grid']
    with pytest.raises(ValueError, match='13 positions.*Set img_size'):
        vit().load_state_dict(state)


@pytest.mark.parametrize(
    'argument, message',
    [
        (dict(stem='hybrid'), "stem must be 'patch' or 'conv'"),
        (dict(stem='conv', patch_size=6), 'patch_size of 2, 4'),
        (dict(attn_cfg=[SA]), 'lists 1 mixers for num_layers=3'),
        (dict(attn_cfg=dict(local=True)), 'names no token mixer'),
        (dict(attn_cfg=dict(type='mmdicattn.Dic')), 'names no token mixer'),
        (dict(attn_cfg='sa'), 'names no token mixer'),
        (dict(out_indices=(0, 3)), 'out_indices must name blocks'),
        (dict(frozen_stages=4), 'frozen_stages must be'),
        (dict(drop_path_rate=1), 'drop_path_rate must be'),
        (dict(img_size=(1, 2, 3)), 'img_size must be'),
    ],
)
def test_rejects_bad_settings(argument, message):
    with pytest.raises(ValueError, match=message):
        vit(**argument)


def test_rejects_channels_last_images():
    with pytest.raises(ValueError, match=r'\(B, 3, H, W\)'):
        vit()(torch.randn(1, 32, 32, 3))
