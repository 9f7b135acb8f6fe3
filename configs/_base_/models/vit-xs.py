# Our best flat ViT for a CPU: the ridge coder with `local`, and a linear head.
_base_ = ['./segmentor.py']

model = dict(
    backbone=dict(
        type='mmdicattn.DicAttnViT',
        img_size=(160, 192),
        patch_size=8,
        embed_dims=96,
        num_layers=4,
        mlp_ratio=2,
        attn_cfg=dict(type='mmdicattn.DicAttn', coder='ridge', local=True),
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
    ),
)
