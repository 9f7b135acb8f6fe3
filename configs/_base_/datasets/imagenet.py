train_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='RandomResizedCrop', scale=224),
    dict(type='RandomFlip', prob=0.5),
    dict(
        type='RandAugment',
        policies='timm_increasing',
        num_policies=2,
        magnitude_level=7,
        magnitude_std=0.5,
        hparams=dict(pad_val=128),
    ),
    dict(type='PackInputs'),
]
test_pipeline = [
    dict(type='LoadImageFromFile'),
    dict(type='ResizeEdge', scale=256),
    dict(type='CenterCrop', crop_size=224),
    dict(type='PackInputs'),
]
tta_pipeline = [
    *test_pipeline[:-1],
    dict(
        type='TestTimeAug',
        transforms=[
            [dict(type='RandomFlip', prob=prob) for prob in (0.0, 1.0)],
            test_pipeline[-1:],
        ],
    ),
]

train_dataloader, val_dataloader = [
    dict(
        batch_size=128,
        num_workers=8,
        persistent_workers=True,
        collate_fn=dict(type='default_collate'),
        sampler=dict(type='DefaultSampler', shuffle=split == 'train'),
        dataset=dict(
            type='ImageNet',
            data_root='data/imagenet',
            data_prefix=split,
            pipeline=pipeline,
        ),
    )
    for split, pipeline in [('train', train_pipeline), ('val', test_pipeline)]
]
test_dataloader = val_dataloader
