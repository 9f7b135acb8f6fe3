_base_ = ['./pointmae_sa_scanobjectnn-objonly.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.DicAttn'))
)
