# Segmenter ViT-S/16.
_base_ = ['./segmenter_dicattn_ade20k.py']

model = dict(
    backbone=dict(embed_dims=384),
    decode_head=dict(
        in_channels=384, channels=384, embed_dims=384, num_heads=6
    ),
)
