"""A tiny model of every kind, with the arguments of a call to it."""

from functools import partial

import mmengine
import torch
from mmengine.registry import DefaultScope
from torch import nn

import mmdicattn
import mmdicattn.points
import mmdicattn.seg
from mmdicattn import peers, replace_attention


def build(type, scope='mmseg', **settings):
    with DefaultScope.overwrite_default_scope(scope):
        return mmengine.MODELS.build(
            mmengine.ConfigDict(type=type, **settings)
        )


def ours(name, scope='mmseg', **settings):
    return partial(build, f'mmdicattn.{name}', scope, **settings)


def replaced(name, scope='mmseg', **settings):
    settings.update(model_type=name, layer_args=dict(local=True))
    return ours('replace_attention', scope, **settings)


def segmenter(head, **settings):
    sizes = dict(in_channels=8, channels=8, num_classes=3)
    return ours(
        'EncoderDecoder',
        backbone=dict(type='mmdicattn.DicAttnViT', **VIT),
        decode_head=dict(type=f'mmdicattn.{head}', **sizes, **settings),
    )


def pyramid(head, **settings):
    widths = [4, 8, 8, 8]
    arch = dict(embed_dims=widths, depths=[1] * 4, mlp_ratio=1)
    sizes = dict(in_channels=widths, channels=8, num_classes=3)
    return ours(
        'EncoderDecoder',
        backbone=dict(type='mmdicattn.DicAttnPyramid', arch=arch),
        decode_head=dict(type=f'mmdicattn.{head}', **sizes, **settings),
    )


def torch_encoder():
    block = nn.TransformerEncoderLayer(8, 2, 8, batch_first=True)
    return replace_attention(nn.TransformerEncoder(block, 1))


# Only our adapters are kept of timm's models, since timm's own classes
# change between its versions.
def timm_vit_adapter():
    from timm.models.vision_transformer import Block

    return replace_attention(Block(8, 2)).attn


def timm_swin_adapter():
    from timm.models.swin_transformer import SwinTransformerBlock

    return replace_attention(SwinTransformerBlock(8, (4, 6), 2)).attn


def wave(*shape):
    """Irregular values that depend on no random generator."""
    steps = torch.arange(torch.Size(shape).numel(), dtype=torch.float64)
    return steps.square().sin().float().view(shape)


TOKENS, GRID = (wave(2, 12, 8),), (wave(2, 12, 8), (3, 4))
MAP, IMAGES = wave(2, 8, 3, 4), (wave(2, 3, 16, 24),)
CLOUDS = (wave(2, 64, 3),)
VIT = dict(img_size=16, patch_size=4, embed_dims=8, num_layers=1)
MAE = dict(embed_dims=12, num_layers=1, num_centres=8, num_neighbours=4)
SWIN = dict(window_size=3, out_indices=[0])
ONE_STAGE = dict(embed_dims=8, depths=[2], num_heads=[2])

MODELS = {
    'dic_attn': (partial(mmdicattn.DicAttn, 8, 12, l1=0.1), TOKENS),
    'dic_attn_ridge_local': (
        partial(mmdicattn.DicAttn, 8, coder='ridge', local=True),
        GRID,
    ),
    'dic_attn_2d': (partial(mmdicattn.DicAttn2d, 8, local=True), (MAP,)),
    'mmcv_dic_attn': (partial(mmdicattn.MMCVDicAttn, 8), TOKENS),
    'self_attention': (partial(mmdicattn.SelfAttention, 8, local=True), GRID),
    **{
        f'peer_{name}': (partial(getattr(peers, name), 8), GRID)
        for name in peers.__all__
    },
    'vit': (
        ours(
            'DicAttnViT',
            **dict(VIT, num_layers=3),
            attn_cfg=[
                dict(type='mmdicattn.DicAttn', local=True),
                dict(type='mmdicattn.SelfAttention'),
                None,
            ],
            stem='conv',
            final_norm=True,
            drop_path_rate=0.1,
            num_register_tokens=2,
            layer_scale_init_value=0.5,
        ),
        IMAGES,
    ),
    'rvt': (
        ours('RVT', embed_dims=(8, 16), depths=(1, 1), head_dims=8),
        (wave(2, 3, 64, 64),),
    ),
    'pooling': (ours('AdditiveAttentionPooling', in_channels=8), ((MAP,),)),
    'pct': (
        ours('PCT', embed_dims=16, num_centres=(24, 12), num_neighbours=6),
        CLOUDS,
    ),
    'pct_head': (
        ours(
            'PCTHead',
            'mmpretrain',
            num_classes=3,
            in_channels=8,
            mid_channels=[8],
        ),
        ((wave(2, 8),),),
    ),
    'point_mae': (ours('PointMAE', **MAE), CLOUDS),
    'masked_point_model': (
        ours(
            'MaskedPointModel',
            'mmpretrain',
            backbone=dict(
                type='mmdicattn.PointMAE', with_cls_token=False, **MAE
            ),
            decoder_layers=1,
        ),
        CLOUDS,
    ),
    'pointnet2': (partial(mmdicattn.PointNet2, 4, (64, 8)), CLOUDS),
    'pointcnn': (partial(mmdicattn.PointCNN, 4, (48, 48, 8)), CLOUDS),
    'segmenter_linear': (segmenter('FCNHead', num_convs=0), IMAGES),
    'segmenter_dic_attn': (segmenter('DicAttnHead'), IMAGES),
    'segmenter_mask': (
        segmenter(
            'SegmenterMaskTransformerHead',
            num_layers=1,
            num_heads=2,
            embed_dims=8,
        ),
        IMAGES,
    ),
    'pyramid': (pyramid('PyramidHead'), (wave(2, 3, 40, 64),)),
    'pyramid_segformer': (
        pyramid('SegformerHead', in_index=[0, 1, 2, 3]),
        (wave(2, 3, 40, 64),),
    ),
    'replaced_mmseg_vit': (
        replaced('VisionTransformer', **VIT, num_heads=2),
        IMAGES,
    ),
    'replaced_mmseg_swin': (
        replaced('SwinTransformer', **SWIN, **ONE_STAGE, strides=[4]),
        IMAGES,
    ),
    'replaced_mmseg_mit': (
        replaced(
            'MixVisionTransformer',
            embed_dims=8,
            num_stages=1,
            num_layers=[1],
            num_heads=[1],
            sr_ratios=[2],
            patch_sizes=[7],
            strides=[4],
            out_indices=[0],
        ),
        IMAGES,
    ),
    'replaced_mmpretrain_vit': (
        replaced(
            'VisionTransformer',
            'mmpretrain',
            arch=dict(
                embed_dims=8, num_layers=1, num_heads=2, feedforward_channels=8
            ),
            img_size=16,
            patch_size=4,
            out_type='featmap',
        ),
        IMAGES,
    ),
    'replaced_torch_encoder': (torch_encoder, TOKENS),
    'replaced_timm_vit': (timm_vit_adapter, TOKENS),
    'replaced_timm_swin': (
        timm_swin_adapter,
        (wave(2, 4, 6, 8), (3, 3), (1, 1)),
    ),
}


def output(model, inputs):
    torch.manual_seed(0)  # Hamburger draws its first bases.
    result = model(*inputs)
    return result[-1] if isinstance(result, tuple | list) else result
