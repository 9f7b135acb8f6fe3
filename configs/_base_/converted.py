# Shared by the recipes for `mmdicattn convert SOURCE --config RECIPE`. It
# replaces the backbone and the normalisation below, which are shaped like
# DINOv2-S's, and keeps the layer's arguments and the drop rates.
_base_ = ['./runtime_seg.py']

model = dict(
    type='mmdicattn.EncoderDecoder',
    data_preprocessor=dict(
        type='SegDataPreProcessor',
        mean=[123.675, 116.28, 103.53],
        std=[58.395, 57.12, 57.375],
        bgr_to_rgb=True,
    ),
    backbone=dict(
        type='mmdicattn.DicAttnViT',
        patch_size=14,
        embed_dims=384,
        num_layers=12,
        attn_cfg=dict(type='mmdicattn.DicAttn', coder='ridge', local=True),
        patch_bias=True,
        layer_scale_init_value=1.0,
        final_norm=True,
        norm_cfg=dict(type='LN', eps=1e-6),
    ),
    decode_head=dict(
        type='mmdicattn.FCNHead',
        in_channels=384,
        channels=384,
        num_convs=0,
        concat_input=False,
        dropout_ratio=0.0,
        loss_decode=dict(type='CrossEntropyLoss', avg_non_ignore=True),
    ),
)

default_hooks = dict(distill=dict(type='mmdicattn.DistillHook', weight=4.0))

# Pretrained weights get a low learning rate. So does the dictionary, because
# it multiplies the atom weights, which are large after the conversion.
optim_wrapper = dict(
    optimizer=dict(lr=2.5e-5),
    paramwise_cfg=dict(
        custom_keys=dict(
            decode_head=dict(lr_mult=80.0),
            transform=dict(lr_mult=10.0),
            local_conv=dict(lr_mult=20.0),
            atom_weights=dict(lr_mult=20.0, decay_mult=0.0),
            log_scale=dict(lr_mult=20.0, decay_mult=0.0),
            reg_token=dict(decay_mult=0.0),
        )
    ),
)
