_base_ = ['./pointmae-pretrain_sa_modelnet40.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.DicAttn'))
)
