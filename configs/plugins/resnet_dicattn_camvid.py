# mmseg's own ResNet, made small, with Dic-Attn as a plugin and in the head.
_base_ = ['../segmenter_dicattn_camvid.py']

model = dict(
    backbone=dict(
        _delete_=True,
        type='ResNet',
        depth=50,
        stem_channels=16,
        base_channels=16,
        num_stages=3,
        strides=(1, 2, 2),
        dilations=(1, 1, 1),
        out_indices=(1, 2),
        plugins=[
            dict(
                cfg=dict(type='mmdicattn.DicAttn2d'),
                stages=(False, False, True),
                position='after_conv2',
            )
        ],
    ),
    decode_head=dict(
        _delete_=True,
        type='mmdicattn.DicAttnHead',
        in_channels=[128, 256],
        in_index=[0, 1],
        channels=96,
        num_classes=11,
        norm_cfg=dict(type='BN'),
        layer_args=dict(local=True),
        loss_decode=dict(type='CrossEntropyLoss', avg_non_ignore=True),
    ),
)
