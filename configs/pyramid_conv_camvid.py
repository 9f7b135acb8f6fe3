# The control: convolutions of equal cost in place of Dic-Attn.
_base_ = ['./pyramid_dicattn_camvid.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.ConvMixer'))
)
