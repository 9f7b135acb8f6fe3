_base_ = ['./vit_dicattn_cifar100.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.SelfAttention'))
)
