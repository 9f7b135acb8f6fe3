# The model sees the scenes at half size; scores use the full-size labels.
train_pipeline = [
    dict(type='mmdicattn.LoadImage'),
    dict(type='mmdicattn.LoadMask'),
    dict(
        type='RandomChoice',
        transforms=[
            dict(type='Resize', scale_factor=factor, keep_ratio=True)
            for factor in (0.4, 0.45, 0.5, 0.55, 0.6)
        ],
    ),
    dict(type='RandomCrop', crop_size=(160, 192)),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PackSegInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='Resize', scale_factor=0.5, keep_ratio=True),
    dict(type='mmdicattn.LoadMask'),
    dict(type='PackSegInputs'),
]
tta_pipeline = [
    *test_pipeline[:2],
    dict(
        type='TestTimeAug',
        transforms=[
            [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)],
            *[[step] for step in test_pipeline[2:]],
        ],
    ),
]

# The set has no official split, so each scene gives parts to all three.
train_dataloader, val_dataloader, test_dataloader = [
    dict(
        batch_size=batch_size,
        num_workers=0,
        sampler=dict(type=sampler, shuffle=sampler == 'InfiniteSampler'),
        dataset=dict(
            type='mmdicattn.DubaiDataset',
            data_root='data/dubai',
            parts=parts,
            pipeline=pipeline,
        ),
    )
    for batch_size, sampler, parts, pipeline in [
        (4, 'InfiniteSampler', [1, 2, 3, 4, 5], train_pipeline),
        (1, 'DefaultSampler', [6], test_pipeline),
        (1, 'DefaultSampler', [7, 8, 9], test_pipeline),
    ]
]

# For a config's `model`. A class with the share p of the training pixels
# weighs 1 / ln(1.1 + p). A scene is many crops wide, so the windows slide.
model_for_data = dict(
    data_preprocessor=dict(size=(160, 192)),
    decode_head=dict(
        num_classes=5, loss_decode=dict(class_weight=[4.6, 2.2, 5.5, 4.8, 4.5])
    ),
    test_cfg=dict(mode='slide', crop_size=(160, 192), stride=(128, 160)),
)
