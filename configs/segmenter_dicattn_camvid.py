# A Segmenter with the linear head, small enough to train on a CPU.
_base_ = ['./_base_/datasets/camvid.py', './_base_/runtime_seg.py']

model = dict(
    type='mmdicattn.EncoderDecoder',
    data_preprocessor=dict(
        type='SegDataPreProcessor',
        mean=[127.5] * 3,
        std=[127.5] * 3,
        bgr_to_rgb=True,
        size=(128, 128),
    ),
    backbone=dict(
        type='mmdicattn.DicAttnViT',
        img_size=128,
        patch_size=8,
        embed_dims=96,
        num_layers=4,
        mlp_ratio=2,
        attn_cfg=dict(type='mmdicattn.DicAttn'),
        with_cls_token=False,
        final_norm=True,
    ),
    decode_head=dict(
        type='mmdicattn.FCNHead',
        in_channels=96,
        channels=96,
        num_convs=0,
        concat_input=False,
        dropout_ratio=0.0,
        num_classes=11,
        loss_decode=dict(type='CrossEntropyLoss', avg_non_ignore=True),
    ),
    test_cfg=dict(mode='slide', crop_size=(128, 128), stride=(112, 112)),
)

optim_wrapper = dict(optimizer=dict(lr=4e-3))
param_scheduler = [
    dict(type='LinearLR', start_factor=0.01, end=100, by_epoch=False),
    dict(type='PolyLR', power=1.0, by_epoch=False),
]
train_cfg = dict(type='IterBasedTrainLoop', max_iters=2000, val_interval=1000)
default_hooks = dict(checkpoint=dict(interval=1000))
