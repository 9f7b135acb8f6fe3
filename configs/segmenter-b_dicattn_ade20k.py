# Segmenter ViT-B/16.
_base_ = ['./segmenter_dicattn_ade20k.py']

model = dict(
    backbone=dict(embed_dims=768),
    decode_head=dict(
        in_channels=768, channels=768, embed_dims=768, num_heads=12
    ),
)
