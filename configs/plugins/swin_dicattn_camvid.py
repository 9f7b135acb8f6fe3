# mmseg's own Swin, made small, with Dic-Attn swapped into its windows.
_base_ = ['../segmenter_dicattn_camvid.py']

model = dict(
    backbone=dict(
        _delete_=True,
        type='mmdicattn.replace_attention',
        model_type='SwinTransformer',
        layer_args=dict(local=True),
        # The other keys are Swin's.
        embed_dims=48,
        window_size=8,
        depths=(2, 2),
        num_heads=(3, 6),
        strides=(4, 2),
        out_indices=(1,),
    )
)
