# The pyramid as a classifier. The recipe has not been tuned.
_base_ = ['./runtime_cls.py']

model = dict(
    type='ImageClassifier',
    # The segmenters normalise alike, so that they can start from its weights.
    data_preprocessor=dict(mean=[127.5] * 3, std=[127.5] * 3),
    backbone=dict(
        type='mmdicattn.DicAttnPyramid',
        attn_cfg=dict(type='mmdicattn.DicAttn', coder='ridge'),
        out_indices=3,
    ),
    neck=dict(type='GlobalAveragePooling'),
    head=dict(
        type='LinearClsHead',
        loss=dict(
            type='LabelSmoothLoss', label_smooth_val=0.1, mode='original'
        ),
    ),
)

optim_wrapper = dict(optimizer=dict(lr=2e-3))
# The warm-up and the decay multiply. The decay sets no `end`, so that it
# follows max_epochs.
param_scheduler = [
    dict(
        type='LinearLR', start_factor=0.01, end=5, convert_to_iter_based=True
    ),
    dict(type='CosineAnnealingLR', eta_min=0, convert_to_iter_based=True),
]
train_cfg = dict(by_epoch=True, max_epochs=300, val_interval=5)
