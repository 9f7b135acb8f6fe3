# CamVid at half size, in crops that hold most of a frame.
_base_ = ['./camvid.py']

train_pipeline = [
    dict(type='mmdicattn.LoadImage'),
    dict(type='LoadAnnotations'),
    dict(
        type='RandomResize',
        scale=(240, 180),
        ratio_range=(0.9, 1.35),
        keep_ratio=True,
    ),
    dict(type='RandomCrop', crop_size=(160, 192)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackSegInputs'),
]
train_dataloader = dict(
    batch_size=4, num_workers=0, dataset=dict(pipeline=train_pipeline)
)

# For a config's `model`. A class with the share p of the training pixels
# weighs 1 / ln(1.1 + p), as in CGNet's own recipe.
model_for_data = dict(
    data_preprocessor=dict(size=(160, 192)),
    decode_head=dict(
        num_classes=11,
        loss_decode=dict(
            class_weight=[
                4.1,
                3.4,
                9.6,
                2.8,
                7.3,
                5.5,
                9.4,
                9.4,
                6.7,
                9.9,
                10.2,
            ]
        ),
    ),
)
