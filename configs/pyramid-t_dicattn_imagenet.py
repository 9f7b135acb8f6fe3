# The 4M pyramid, on 8 GPUs.
_base_ = ['./_base_/datasets/imagenet.py', './_base_/pyramid_classifier.py']

model = dict(
    data_preprocessor=dict(to_rgb=True),
    backbone=dict(arch='t', drop_path_rate=0.05),
    head=dict(in_channels=320, num_classes=1000),
)
auto_scale_lr = dict(base_batch_size=1024)
