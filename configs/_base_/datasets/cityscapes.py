# It reads the *_labelTrainIds.png files that cityscapesScripts writes.
load, labels, pack = [
    dict(type=name)
    for name in ('LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs')
]
train_pipeline = [
    load,
    labels,
    dict(
        type='RandomResize',
        scale=(2048, 1024),
        ratio_range=(0.5, 2.0),
        keep_ratio=True,
    ),
    dict(
        type='mmdicattn.RandomCrop', crop_size=(1024, 1024), cat_max_ratio=0.75
    ),
    dict(type='RandomFlip', prob=0.5),
    dict(type='PhotoMetricDistortion'),
    pack,
]
test_pipeline = [load, labels, pack]
tta_pipeline = [
    load,
    dict(
        type='TestTimeAug',
        transforms=[
            [
                dict(type='Resize', scale_factor=factor, keep_ratio=True)
                for factor in (0.5, 0.75, 1.0, 1.25, 1.5, 1.75)
            ],
            [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)],
            [labels],
            [pack],
        ],
    ),
]

train_dataloader, val_dataloader = [
    dict(
        batch_size=1,
        num_workers=4,
        sampler=dict(type=sampler, shuffle=split == 'train'),
        dataset=dict(
            type='CityscapesDataset',
            data_root='data/cityscapes',
            data_prefix=dict(
                img_path=f'leftImg8bit/{split}', seg_map_path=f'gtFine/{split}'
            ),
            pipeline=pipeline,
        ),
    )
    for split, sampler, pipeline in [
        ('train', 'InfiniteSampler', train_pipeline),
        ('val', 'DefaultSampler', test_pipeline),
    ]
]
test_dataloader = val_dataloader
