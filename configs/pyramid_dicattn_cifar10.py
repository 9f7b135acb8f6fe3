# The smallest pyramid. Its stem keeps all 32x32 pixels.
_base_ = ['./_base_/datasets/cifar10.py', './_base_/pyramid_classifier.py']

model = dict(
    backbone=dict(arch='xs', stem_stride=1),
    head=dict(in_channels=160, num_classes=10),
)
auto_scale_lr = dict(base_batch_size=128)
train_cfg = dict(max_epochs=200)
