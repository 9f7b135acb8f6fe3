# mmdet's RetinaNet, whose FPN reads the 4M pyramid. It needs a compiled mmcv.
_base_ = ['mmdet::retinanet/retinanet_r50_fpn_1x_coco.py']

custom_imports = dict(imports=['mmdicattn'])
runner_type = 'mmdicattn.Runner'

model = dict(
    backbone=dict(_delete_=True, type='mmdicattn.DicAttnPyramid', arch='t'),
    neck=dict(in_channels=[32, 64, 160, 320]),
)

optim_wrapper = dict(
    optimizer=dict(_delete_=True, type='AdamW', lr=2e-4, weight_decay=0.05),
    paramwise_cfg=dict(
        flat_decay_mult=0.0, custom_keys=dict(dictionary=dict(decay_mult=0.0))
    ),
)
default_hooks = dict(data_check=dict(type='mmdicattn.DataCheckHook'))
