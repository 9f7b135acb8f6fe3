# mmseg's SegFormer, at the size B0.
_base_ = ['./segmentor.py']

model = dict(
    backbone=dict(
        type='MixVisionTransformer',
        embed_dims=32,
        num_layers=[2] * 4,
        num_heads=[1, 2, 5, 8],
        drop_path_rate=0.1,
    ),
    decode_head=dict(
        type='mmdicattn.SegformerHead',
        in_channels=[32, 64, 160, 256],
        in_index=[0, 1, 2, 3],
        channels=256,
        norm_cfg=dict(type='BN'),
    ),
)
