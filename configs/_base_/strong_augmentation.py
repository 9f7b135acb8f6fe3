# Parts for a CIFAR config: `distortions` follow its crop and flip, and
# `batch_mixing` is its model's train_cfg.
swap_red_and_blue = [
    dict(type='NumpyToPIL', to_rgb=True),
    dict(type='PILToNumpy'),
]
distortions = [
    # CIFAR is RGB, but mmcv's colour operations take their grey from BGR.
    *swap_red_and_blue,
    dict(
        type='RandAugment',
        policies='timm_increasing',
        num_policies=2,
        magnitude_level=9,
        magnitude_std=0.5,
        hparams=dict(pad_val=128, interpolation='bicubic'),
    ),
    *swap_red_and_blue,
    dict(
        type='RandomErasing',
        erase_prob=0.25,
        max_area_ratio=1 / 3,
        mode='rand',
        fill_color=[128] * 3,
        fill_std=[64] * 3,
    ),
]
batch_mixing = dict(
    augments=[dict(type='Mixup', alpha=0.8), dict(type='CutMix', alpha=1.0)]
)
