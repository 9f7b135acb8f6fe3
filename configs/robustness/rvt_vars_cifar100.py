_base_ = ['./rvt_dicattn_cifar100.py']

model = dict(
    backbone=dict(attn_cfg=dict(_delete_=True, type='mmdicattn.VARSD'))
)
