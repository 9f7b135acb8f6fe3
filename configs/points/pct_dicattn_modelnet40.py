_base_ = ['./pct_oa_modelnet40.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.DicAttn'))
)
