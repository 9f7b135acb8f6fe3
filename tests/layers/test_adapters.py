"""DicAttn2d, DicAttnHead and MMCVDicAttn, each inside a stock model."""

import pytest
import torch
import torch.nn.functional as F
from helpers import assert_near
from mmcv.cnn.bricks.transformer import BaseTransformerLayer
from mmengine.registry import MODELS, init_default_scope
from mmseg.models import ResNet
from torch.export import Dim, export

from mmdicattn import DicAttn2d, MMCVDicAttn, replace_attention
from mmdicattn.seg import DicAttnHead


@pytest.mark.parametrize('grid', [(1, 1), (3, 5), (6, 2)])
def test_a_map_is_mixed_as_its_pixels(grid):
    layer, x = (
        DicAttn2d(6, num_atoms=9, local=True, zeros_init=False),
        torch.randn(2, 6, *grid),
    )
    pixels = [(i, j) for i in range(grid[0]) for j in range(grid[1])]
    tokens = torch.stack([x[:, :, i, j] for i, j in pixels], dim=1)
    expected = tokens + layer.dic_attn(F.layer_norm(tokens, [6]), grid)
    y = layer(x)
    actual = torch.stack([y[:, :, i, j] for i, j in pixels], dim=1)
    assert_near('output', actual, expected, 1e-6)


def test_a_map_exports_with_dynamic_sizes():
    layer = DicAttn2d(6, local=True, zeros_init=False).eval()
    example, x = torch.randn(2, 6, 5, 7), torch.randn(3, 6, 9, 4)
    sizes = [dict.fromkeys((0, 2, 3), Dim.DYNAMIC)]
    program = export(layer, (example,), dynamic_shapes=sizes, strict=False)
    assert_near('output', program.module()(x), layer(x), 1e-5)


def test_bad_maps_are_refused():
    for shape in (2, 9, 6), (2, 5, 3, 3):
        with pytest.raises(ValueError, match=r'shape \(B, 6, H, W\)'):
            DicAttn2d(6)(torch.zeros(shape))
    with pytest.raises(ValueError, match='in_channels must be'):
        DicAttn2d(0)
    with pytest.raises(ValueError, match="must be 'resize_concat'"):
        DicAttnHead([4], 4, num_classes=3, input_transform='multiple_select')


@pytest.mark.parametrize('position, width', [(1, 4), (2, 4), (3, 16)])
def test_a_plugin_of_the_stock_resnet(position, width):
    init_default_scope('mmseg')
    plugin = dict(
        cfg=dict(type='mmdicattn.DicAttn2d', local=True, zeros_init=False),
        position=f'after_conv{position}',
    )
    stage = dict(num_stages=1, strides=[1], dilations=[1], out_indices=[0])
    model = ResNet(
        50, stem_channels=4, base_channels=4, plugins=[plugin], **stage
    )
    model.init_weights()
    assert [b.dic_attn.in_channels for b in model.layer1] == [width] * 3
    model(torch.randn(2, 3, 16, 24))[0].square().mean().backward()
    assert all(p.grad.isfinite().all() for p in model.parameters())


@pytest.mark.parametrize(
    'in_channels, in_index, size', [(6, 1, (4, 5)), ([4, 6], [0, 1], (8, 10))]
)
def test_the_head_reads_one_map_or_several(in_channels, in_index, size):
    cfg = dict(in_channels=in_channels, in_index=in_index, num_classes=3)
    head = MODELS.build(dict(cfg, type='mmdicattn.DicAttnHead', channels=8))
    maps = [torch.randn(1, 4, 8, 10), torch.randn(1, 6, 4, 5).requires_grad_()]
    logits = head(maps)
    assert logits.shape == (1, 3, *size)
    # Only Dic-Attn can carry one corner to the other.
    logits[..., 0, 0].sum().backward()
    assert maps[1].grad[..., -1, -1].any()
    assert all(p.grad is not None for p in head.parameters())


SOFTMAX = dict(type='MultiheadAttention', embed_dims=8, num_heads=2)
OURS = dict(type='mmdicattn.MMCVDicAttn', embed_dims=8, zeros_init=False)


def transformer_layer(attn_cfgs, *order, **kwargs):
    attn_cfgs = [dict(cfg) for cfg in attn_cfgs]
    return BaseTransformerLayer(attn_cfgs, operation_order=order, **kwargs)


@pytest.mark.parametrize('swapped', [False, True])
@pytest.mark.parametrize('pre_norm', [False, True])
@pytest.mark.parametrize('batch_first', [False, True])
def test_padding_and_positions_in_mmcvs_layer(batch_first, pre_norm, swapped):
    order = ['norm', 'self_attn'] if pre_norm else ['self_attn', 'norm']
    block = transformer_layer(
        [SOFTMAX if swapped else OURS], *order, batch_first=batch_first
    )
    if swapped:
        replace_attention(block)
    x, positions = torch.randn(2, 3, 7, 8)
    padding = torch.rand(3, 7) < 0.4
    x[padding] = torch.nan
    turn = (lambda t: t) if batch_first else (lambda t: t.transpose(0, 1))
    actual = block(
        turn(x), query_pos=turn(positions), query_key_padding_mask=padding
    )

    mix, norm = block.attentions[0].dic_attn, block.norms[0]
    for row, valid in enumerate(~padding):
        y, at = x[None, row, valid], positions[None, row, valid]
        y = y + mix(norm(y) + at) if pre_norm else norm(y + mix(y + at))
        assert_near(f'row {row}', turn(actual)[row, valid], y[0], 1e-5)


def test_a_decoder_layer_keeps_cross_attention_and_passes_the_grid():
    block = transformer_layer([SOFTMAX] * 2, 'self_attn', 'cross_attn')
    cross = block.attentions[1]
    replace_attention(block, local=True)
    x, memory = torch.randn(6, 2, 8), torch.randn(9, 2, 8)
    mixed = block.attentions[0].dic_attn(x.transpose(0, 1), (2, 3))
    expected = cross(x + mixed.transpose(0, 1), memory, memory)
    actual = block(x, memory, memory, hw_shape=(2, 3))
    assert_near('output', actual, expected, 1e-6)
    with pytest.raises(ValueError, match='pass hw_shape'):
        block(x, memory, memory)


def test_mmcvs_call_refuses_what_it_cannot_do():
    layer, (x, memory) = (
        MMCVDicAttn(8, zeros_init=False),
        torch.randn(2, 5, 2, 8),
    )
    assert torch.equal(layer(x, x.detach(), x), layer(x))
    with pytest.raises(ValueError, match='cross-attention'):
        transformer_layer([OURS], 'cross_attn')(x, memory, memory)
    with pytest.raises(ValueError, match='pairwise'):
        layer(x, attn_mask=torch.ones(5, 5).triu(1).bool())


@pytest.mark.parametrize(
    'dropout',
    [
        dict(proj_drop=1.0),
        dict(dropout_layer=dict(type='Dropout', drop_prob=1.0)),
    ],
)
def test_dropout_spares_the_residual(dropout):
    x = torch.randn(5, 2, 8)
    assert torch.equal(MMCVDicAttn(8, zeros_init=False, **dropout)(x), x)


@pytest.mark.parametrize('local', [False, True])
def test_a_plugged_in_layer_starts_as_the_identity_and_learns(local):
    init_default_scope('mmseg')
    cfg = dict(type='mmdicattn.DicAttn2d', local=local)
    sizes = dict(stem_channels=4, base_channels=4, zero_init_residual=False)
    plain = ResNet(50, **sizes)
    plugin = dict(cfg=cfg, position='after_conv2')
    model = ResNet(50, plugins=[plugin], **sizes)
    model.init_weights()
    model.load_state_dict(plain.state_dict(), strict=False)
    x = torch.randn(2, 3, 64, 64)
    assert (y := model(x)[-1]).equal(plain(x)[-1])
    y.sum().backward()
    assert model.layer1[0].dic_attn.dic_attn.atom_weights.grad.any()
    tokens = torch.randn(5, 2, 6)
    assert MMCVDicAttn(6)(tokens).equal(tokens)


def test_a_compiled_layer_takes_no_bias_for_padding():
    layer = torch.compile(MMCVDicAttn(6), backend='eager', fullgraph=True)
    tokens, mask = torch.randn(5, 2, 6), torch.zeros(2, 5)
    mask[0, 0] = -torch.inf
    layer(tokens, key_padding_mask=mask)
    mask[0, 0] = -1
    with pytest.raises(RuntimeError, match='cannot add a bias'):
        layer(tokens, key_padding_mask=mask)
