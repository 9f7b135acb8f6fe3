_base_ = ['./segmenter-s_dicattn_ade20k.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.SelfAttention'))
)
