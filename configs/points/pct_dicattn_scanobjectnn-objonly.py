_base_ = ['./pct_oa_scanobjectnn-objonly.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.DicAttn'))
)
