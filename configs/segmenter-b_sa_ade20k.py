_base_ = ['./segmenter-b_dicattn_ade20k.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.SelfAttention'))
)
