# The 15M pyramid.
_base_ = ['./pyramid-t_dicattn_ade20k.py']

model = dict(
    backbone=dict(arch='s', drop_path_rate=0.2),
    decode_head=dict(in_channels=[64, 128, 256, 512], channels=128),
)
