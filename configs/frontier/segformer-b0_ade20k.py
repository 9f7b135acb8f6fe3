# SegFormer-B0 under the recipe of pyramid-t_dicattn_ade20k.
_base_ = [
    '../_base_/models/segformer-b0.py',
    '../_base_/datasets/ade20k.py',
    '../_base_/pyramid_160k.py',
]

model = dict(
    data_preprocessor=dict(size=(512, 512)),
    decode_head=dict(num_classes=150, norm_cfg=dict(type='SyncBN')),
)
train_dataloader = dict(batch_size=2, num_workers=4)
auto_scale_lr = dict(base_batch_size=16)
