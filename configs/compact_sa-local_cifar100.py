_base_ = ['./compact_dicattn-local_cifar100.py']

model = dict(backbone=dict(attn_cfg=dict(type='mmdicattn.SelfAttention')))
