_base_ = ['./segmenter_dicattn_ade20k.py']

model = dict(backbone=dict(attn_cfg=dict(local=True)))
