_base_ = ['./pointmae_sa_scanobjectnn-pbt50rs.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.DicAttn'))
)
