# mmdet's DETR on a Dic-Attn ViT-S. DETR has no NMS, so mmcv-lite runs it.
_base_ = ['mmdet::detr/detr_r50_8xb2-150e_coco.py']

custom_imports = dict(imports=['mmdicattn'])
runner_type = 'mmdicattn.Runner'

model = dict(
    backbone=dict(
        _delete_=True,
        type='mmdicattn.DicAttnViT',
        img_size=800,
        embed_dims=384,
        num_layers=12,
        attn_cfg=dict(type='mmdicattn.DicAttn'),
        with_cls_token=False,
        final_norm=True,
    ),
    neck=dict(in_channels=[384]),
)

optim_wrapper = dict(
    # Drop the base's tenfold lower rate, which is for a pretrained backbone.
    paramwise_cfg=dict(
        _delete_=True,
        custom_keys=dict(
            dictionary=dict(decay_mult=0.0),
            pos_embed=dict(decay_mult=0.0),
        ),
    )
)
default_hooks = dict(
    code_error=dict(type='mmdicattn.CodeErrorHook'),
    data_check=dict(type='mmdicattn.DataCheckHook'),
)
