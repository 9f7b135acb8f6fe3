"""The CIFAR experiments at a size that a CPU can afford.

The ViTs keep the depth and the token grid of the full ones, at an eighth of
the width, and a run takes about half an hour of one core. The RVTs have a
third of the width, and see smaller images.
"""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from .experiments import (
    ATTN,
    CIFAR,
    EXPERIMENTS,
    TOP1,
    Experiment,
    Row,
    ablation,
    depth_and_atoms,
)

_WIDTH = 64
_LRS = (1e-3, 2e-3, 4e-3, 8e-3)
_SEARCH_EPOCHS = 2
_CROP_AND_FLIP = [
    dict(type='RandomCrop', crop_size=32, padding=4),
    dict(type='RandomFlip', prob=0.5),
]
_PACK = dict(type='PackInputs')
# So few epochs underfit, so the augmentation is light and no block is dropped.
_RECIPE = {
    'train_cfg.max_epochs': 6,
    'train_dataloader.dataset.pipeline': [*_CROP_AND_FLIP, _PACK],
    'model.backbone.drop_path_rate': 0.0,
    'param_scheduler': [
        dict(type='LinearLR', start_factor=0.01, by_epoch=False, end=200),
        dict(type='CosineAnnealingLR', eta_min=0, convert_to_iter_based=True),
    ],
}
_VIT = {
    'model.backbone.embed_dims': _WIDTH,
    'model.backbone.pos_init': 'sincos',
    'model.head.in_channels': _WIDTH,
}
# RVT's last stage has 2x2 tokens at this size.
_ENLARGE = dict(type='Resize', scale=(64, 64), interpolation='bicubic')
_RVT = {
    'model.backbone.embed_dims': (_WIDTH, 2 * _WIDTH),
    'model.backbone.head_dims': _WIDTH // 4,
    'model.head.in_channels': 2 * _WIDTH,
    'model.train_cfg': None,
    'train_dataloader.dataset.pipeline': [*_CROP_AND_FLIP, _ENLARGE, _PACK],
    'test_dataloader.dataset.pipeline': [_ENLARGE, _PACK],
    'train_cfg.max_epochs': 4,
    'test_cfg.queries': 100,
}
# This equals fused self-attention, and trains faster on a CPU with --amp.
_UNFUSED = {f'{ATTN}.type': 'mmdicattn.UnfusedSelfAttention'}
# These are keyed by the config's name, without its data set.
_MODELS: dict[str, Mapping[str, Any]] = {
    'vit_dicattn': _VIT,
    'vit_sa': {**_VIT, **_UNFUSED, f'{ATTN}.num_heads': 4},
    'swin_sa': {
        'model.backbone.arch.embed_dims': _WIDTH // 4,
        'model.backbone.arch.num_heads': [1, 1, 2],
        'model.head.in_channels': _WIDTH,
    },
    'robustness/rvt_dicattn': _RVT,
    'robustness/rvt_sa': {**_RVT, **_UNFUSED},
    'robustness/rvt_vars': _RVT,
    'pyramid_dicattn': {'train_cfg.max_epochs': 24},
}


def _model(row: Row) -> str:
    return row.config.rpartition('_')[0]


def _narrow(row: Row) -> Row:
    return replace(
        row,
        options={**_RECIPE, **_MODELS[_model(row)], **row.options},
        lrs=_LRS,
        search_length=_SEARCH_EPOCHS,
    )


def _at_cifar10_rate(row: Row) -> Row:
    """Narrow a row, and give it the rate of its plain model on CIFAR-10."""
    plain = _narrow(Row(f'{_model(row)}_cifar10', CIFAR[10], _LRS))
    if row.name == plain.name:
        return plain
    return replace(
        _narrow(row), rate_of=plain, max_seeds=1 if row.variant else None
    )


def _small(
    experiment: Experiment, narrow: Callable[[Row], Row], about: str
) -> Experiment:
    rows = {label: narrow(row) for label, row in experiment.rows.items()}
    return replace(experiment, rows=rows, about=about, quoted={})


SMALL = dict(
    table2=_small(
        EXPERIMENTS['table2'],
        _at_cifar10_rate,
        f'The ViTs have seven blocks of width {_WIDTH}, and Swin ends at that '
        'width. Each model searches its rate on CIFAR-10, and keeps it for '
        f'CIFAR-100. Swin starts at width {_WIDTH // 4}, and learns poorly in '
        'so few epochs, so a lead over it says little about the full models.',
    ),
    ablation=_small(
        ablation(l1s=()),
        _at_cifar10_rate,
        "Not in the paper: Table 2's ViTs on CIFAR-10, changed in one way at "
        'a time, at the rate of the unchanged model.',
    ),
    compact=Experiment(
        'Beyond the paper',
        'Our pyramid as a classifier, for about two hours of CPU time.',
        {TOP1: 'Top-1'},
        {
            'Pyramid, CIFAR-10': _narrow(
                Row('pyramid_dicattn_cifar10', CIFAR[10], _LRS, max_seeds=1)
            )
        },
    ),
    table3=_small(
        EXPERIMENTS['table3'],
        lambda row: replace(_narrow(row), search_length=1),
        f'RVT-Ti at widths {_WIDTH} and {2 * _WIDTH}, on CIFAR-100 at 64 '
        'pixels, without adversarial training. The gradient-free Square '
        "attack is our addition, with PGD's budget and 100 queries.",
    ),
    fig2=_small(
        depth_and_atoms(_WIDTH),
        _at_cifar10_rate,
        "Table 2's ViT with Dic-Attn on CIFAR-10, at its rate. The numbers of "
        "atoms are the paper's, scaled with the width. The rows for 7 blocks "
        f'and K = {_WIDTH} are both the unchanged model, from the same runs.',
    ),
)


def experiments_of(schedule: str) -> Mapping[str, Experiment]:
    """Return the experiments that a schedule has, by name."""
    return SMALL if schedule == 'small' else EXPERIMENTS
