# What the pyramid shares with its rivals: all but the backbone and the head.
model = dict(
    type='mmdicattn.EncoderDecoder',
    channels_last=True,
    fused_attention=True,
    data_preprocessor=dict(
        type='SegDataPreProcessor',
        mean=[127.5] * 3,
        std=[127.5] * 3,
        bgr_to_rgb=True,
        # Without this padding, the four strides' grids would not line up.
        test_cfg=dict(size_divisor=32),
    ),
    decode_head=dict(
        loss_decode=dict(type='CrossEntropyLoss', avg_non_ignore=True)
    ),
    test_cfg=dict(mode='whole', labels_only=True),
)
