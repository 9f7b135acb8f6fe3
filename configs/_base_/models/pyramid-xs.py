_base_ = ['./segmentor.py']

model = dict(
    backbone=dict(
        type='mmdicattn.DicAttnPyramid',
        arch='xs',
        attn_cfg=dict(type='mmdicattn.DicAttn', coder='ridge'),
    ),
    decode_head=dict(
        type='mmdicattn.PyramidHead',
        in_channels=[32, 64, 96, 160],
        channels=32,
    ),
)
