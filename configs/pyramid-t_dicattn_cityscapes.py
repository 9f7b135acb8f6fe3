# The 4M pyramid, from scratch, on 8 GPUs.
_base_ = [
    './_base_/models/pyramid-t.py',
    './_base_/datasets/cityscapes.py',
    './_base_/pyramid_160k.py',
]

model = dict(
    data_preprocessor=dict(size=(1024, 1024)), decode_head=dict(num_classes=19)
)
auto_scale_lr = dict(base_batch_size=8)
