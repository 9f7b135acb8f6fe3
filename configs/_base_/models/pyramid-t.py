_base_ = ['./pyramid-xs.py']

model = dict(
    backbone=dict(arch='t', drop_path_rate=0.1, norm_cfg=dict(type='SyncBN')),
    decode_head=dict(
        in_channels=[32, 64, 160, 320],
        channels=96,
        norm_cfg=dict(type='SyncBN'),
    ),
)
