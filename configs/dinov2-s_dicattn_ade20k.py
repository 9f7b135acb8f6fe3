# DINOv2-S, fine-tuned under the Dic-Attn head, on 8 GPUs. It has not been
# tuned.
_base_ = ['./_base_/datasets/ade20k.py', './_base_/runtime_seg.py']

model = dict(
    type='mmdicattn.EncoderDecoder',
    data_preprocessor=dict(
        type='SegDataPreProcessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
        size=(512, 512),
    ),
    backbone=dict(
        type='mmdicattn.TimmEncoder',
        model_name='vit_small_patch14_dinov2.lvd142m',
        pretrained='hf-hub:timm/vit_small_patch14_dinov2.lvd142m'
        '@4610ca143709d58a633b6397a74412c2c3842454',
        model_args=dict(drop_path_rate=0.1),
        with_image=True,
    ),
    decode_head=dict(
        type='mmdicattn.PyramidHead',
        in_channels=[3, 384, 384, 384, 384],
        channels=128,
        stem_channels=(32, 64),
        num_coarse=4,
        embed_dims=256,
        attn_cfg=dict(type='mmdicattn.DicAttn', coder='ridge'),
        norm_cfg=dict(type='SyncBN'),
        num_classes=150,
        loss_decode=dict(type='CrossEntropyLoss', avg_non_ignore=True),
    ),
    test_cfg=dict(
        mode='slide', crop_size=(512, 512), stride=(384, 384), blend=True
    ),
)

train_dataloader = dict(batch_size=2, num_workers=4)
optim_wrapper = dict(
    optimizer=dict(lr=1e-3),
    paramwise_cfg=dict(custom_keys=dict(network=dict(lr_mult=0.02))),
)
auto_scale_lr = dict(base_batch_size=16)
# The warm-up and the decay multiply. The decay sets no `end`, so that it
# follows max_iters.
param_scheduler = [
    dict(type='LinearLR', start_factor=1e-3, end=1500, by_epoch=False),
    dict(type='PolyLR', power=0.9, by_epoch=False),
]
train_cfg = dict(
    type='IterBasedTrainLoop', max_iters=40_000, val_interval=4000
)
default_hooks = dict(checkpoint=dict(interval=4000))
