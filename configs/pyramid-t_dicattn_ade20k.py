# The 4M pyramid, from scratch, on 8 GPUs.
_base_ = [
    './_base_/models/pyramid-t.py',
    './_base_/datasets/ade20k.py',
    './_base_/pyramid_160k.py',
]

model = dict(
    data_preprocessor=dict(size=(512, 512)), decode_head=dict(num_classes=150)
)
train_dataloader = dict(batch_size=2, num_workers=4)
auto_scale_lr = dict(base_batch_size=16)
