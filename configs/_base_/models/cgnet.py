# mmseg's CGNet, whose defaults are the published model's.
_base_ = ['./segmentor.py']

model = dict(
    backbone=dict(type='CGNet', norm_cfg=dict(type='BN', eps=1e-3)),
    decode_head=dict(
        type='mmdicattn.FCNHead',
        in_channels=256,
        channels=256,
        num_convs=0,
        concat_input=False,
        dropout_ratio=0.0,
    ),
)
