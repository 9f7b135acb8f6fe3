_base_ = ['./segmenter_dicattn_camvid.py']

model = dict(backbone=dict(attn_cfg=dict(local=True)))
