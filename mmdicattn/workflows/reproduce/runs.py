"""The schedules, and the config and folder of each run of a row."""

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdicattn.runtime.config import load_config, override
from mmdicattn.shipped import SHIPPED

from . import subset
from .experiments import Row

LR, SEED = 'optim_wrapper.optimizer.lr', 'randomness.seed'
# These config keys do not affect a result, so they may change on resuming.
IGNORED_KEYS = {'data_root', 'num_workers', 'persistent_workers', 'pin_memory'}
IGNORED_KEYS |= {'capturable', 'foreach', 'fused'}
# A run of an earlier release may lack these hooks.
IGNORED_KEYS |= {'checkpoint_fit', 'data_check', 'exact_resume'}
IGNORED_KEYS |= {'finite_loss', 'safe_stop'}
_SMOKE_WIDTH = 32
# These are small already, and their heads read several widths.
_SMOKE_AS_THEY_ARE = (
    'mmdicattn.DicAttnPyramid',
    'CGNet',
    'MixVisionTransformer',
    'MSCAN',
)
# Each point backbone's settings in a smoke run, and its output width then.
_SMOKE_CLOUDS: dict[str, tuple[dict[str, Any], int]] = {
    'mmdicattn.PCT': (dict(embed_dims=32, num_centres=(64, 32)), 128),
    'mmdicattn.PointCNN': (dict(base_channels=4, num_centres=(48,) * 3), 16),
    'mmdicattn.PointMAE': (dict(embed_dims=32, num_centres=16), 64),
    'mmdicattn.PointNet2': (dict(base_channels=8, num_centres=(64, 16)), 128),
}


@dataclass(frozen=True)
class Schedule:
    """A number of seeds, and upper limits on the size of each run."""

    seeds: int
    epochs: int | None = None
    iterations: int | None = None
    train_images: int | None = None
    scored_images: int | None = None
    queries: int | None = None  # This limits the gradient-free attack.


SCHEDULES = dict(
    full=Schedule(seeds=3),
    small=Schedule(seeds=3),  # Its rows, in small.py, set their own sizes.
    short=Schedule(seeds=1, epochs=10, iterations=1000, queries=100),
    smoke=Schedule(1, 2, 16, train_images=128, scored_images=32, queries=5),
)


@dataclass(frozen=True)
class Settings:
    """The arguments of the command that apply to every row."""

    schedule: str
    work_dir: Path
    nproc: int
    amp: bool
    data_note: str
    options: Mapping[str, Any]

    @property
    def folder(self) -> Path:
        return self.work_dir / self.schedule


@dataclass(frozen=True)
class Recipe:
    """What the runs of a row share: all but the learning rate and seed."""

    row: Row
    settings: Settings

    @property
    def folder(self) -> Path:
        return self.settings.folder / self.row.name

    @cached_property
    def cfg(self) -> Config:
        """The config, whose ``batch_size`` is that of all processes."""
        own, given = self.row.options, self.settings.options
        if clash := sorted({LR, SEED, *own} & set(given)):
            raise ValueError(
                f'--cfg-options sets {clash[0]}, which the experiment varies. '
                'Use --lrs for the rates and --seeds for the seeds.'
            )
        cfg = load_config(SHIPPED / f'{self.row.config}.py', own)
        if total := cfg.get('auto_scale_lr', {}).get('base_batch_size'):
            cfg.train_dataloader.batch_size = total
        _apply_schedule(cfg, self.settings.schedule)
        override(cfg, given)
        return cfg

    @property
    def flags(self) -> dict[str, Any]:
        """The settings that a run's config hides, named as in a record."""
        return dict(
            amp=self.settings.amp,
            batch_size=self.cfg.train_dataloader.batch_size,
            cfg_options=_without_ignored_keys(self.settings.options),
        )


@dataclass(frozen=True)
class Run:
    """A training, scored on held-out data ('search') or the test set."""

    recipe: Recipe
    stage: str  # 'search' or 'final'
    lr: float
    seed: int

    @property
    def holds_out(self) -> bool:
        return self.stage == 'search' and not self.recipe.row.data.has_val

    @property
    def is_search_only(self) -> bool:
        """Whether no final run can use this training."""
        return self.stage == 'search' and not self.recipe.row.shares_training

    @property
    def length(self) -> tuple[int, str]:
        """Its number of 'iters' or 'epochs', and which of them."""
        loop, limit = self.recipe.cfg.train_cfg, self.recipe.row.search_length
        unit = 'iters' if 'max_iters' in loop else 'epochs'
        count = loop[f'max_{unit}']
        if limit and self.stage == 'search':
            count = min(count, limit)
        return count, unit

    @property
    def folder(self) -> Path:
        suffix = '-search' if self.is_search_only else ''
        return self.recipe.folder / f'lr{self.lr!r}-seed{self.seed}{suffix}'

    @property
    def record_path(self) -> Path:
        return self.folder / f'{self.stage}.record.json'

    @property
    def subsets(self) -> list[tuple[str, str, int | None]]:
        """The split, part and size limit of the training and scored data."""
        schedule = SCHEDULES[self.recipe.settings.schedule]
        train, scored = schedule.train_images, schedule.scored_images
        if self.holds_out:
            return [('train', 'rest', train), ('train', 'held', scored)]
        split = 'val' if self.stage == 'search' else 'test'
        return [('train', 'all', train), (split, 'all', scored)]

    def config(self) -> Config:
        cfg, nproc = copy.deepcopy(self.recipe.cfg), self.recipe.settings.nproc
        cfg.merge_from_dict({LR: self.lr, SEED: self.seed})
        count, unit = self.length
        if count < cfg.train_cfg[f'max_{unit}']:
            cfg.train_cfg[f'max_{unit}'] = count
            # A short search warms up alike, however long its row's runs are.
            if unit == 'iters':
                cfg.param_scheduler[0].end = max(count // 8, 2)
        cfg.reproduce = self.recipe.flags
        train, test = cfg.train_dataloader, cfg.test_dataloader
        if train.batch_size % nproc:
            raise ValueError(
                f'{nproc} processes cannot share a batch of '
                f'{train.batch_size} evenly. Give --nproc a divisor of it.'
            )
        train.batch_size //= nproc
        if self.holds_out:
            test.dataset = dict(train.dataset, pipeline=test.dataset.pipeline)
        elif self.stage == 'search':
            test.dataset = cfg.val_dataloader.dataset
        if self.stage == 'search':
            cfg.test_cfg = dict(type='TestLoop')  # A search has no attack.

        for loader, (_, part, limit) in zip(
            (train, test), self.subsets, strict=True
        ):
            if part != 'all' or limit:
                loader.dataset = dict(
                    type='mmdicattn._Subset',
                    dataset=loader.dataset,
                    part=part,
                    limit=limit,
                )
        cfg.custom_imports.imports.append(subset.__name__)
        # Nothing sees the test set before the last epoch.
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
        return cfg


def _without_ignored_keys(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {
            key: _without_ignored_keys(item)
            for key, item in value.items()
            if key.rpartition('.')[2] not in IGNORED_KEYS
        }
    return value


def _apply_schedule(cfg: Config, name: str) -> None:
    schedule, loop = SCHEDULES[name], cfg.train_cfg
    by_epoch = 'max_epochs' in loop
    key = 'max_epochs' if by_epoch else 'max_iters'
    longest = schedule.epochs if by_epoch else schedule.iterations
    if longest and loop[key] > longest:
        warm_up = cfg.param_scheduler[0]
        shortest = 1 if by_epoch else longest // 20 + 2
        if warm_up.type == 'LinearLR':
            warm_up.end = max(warm_up.end * longest // loop[key], shortest)
        loop[key] = longest
    if schedule.queries and is_attacked(cfg):
        cfg.test_cfg.queries = schedule.queries
    if name == 'smoke':
        _shrink_model(cfg.model)
        cfg.train_dataloader.batch_size = 16 if by_epoch else 2
        for loader in cfg.train_dataloader, cfg.test_dataloader:
            loader.num_workers = 0


def is_attacked(cfg: Config) -> bool:
    return cfg.test_cfg.get('type') == 'mmdicattn.AttackLoop'


def _shrink_model(model: ConfigDict) -> None:
    backbone, width = model.backbone, _SMOKE_WIDTH
    if backbone.type in _SMOKE_AS_THEY_ARE:
        return
    if backbone.type in _SMOKE_CLOUDS:
        settings, width = _SMOKE_CLOUDS[backbone.type]
        backbone.update(settings)
    elif backbone.type == 'mmdicattn.RVT':
        backbone.update(embed_dims=(width, 2 * width), depths=(1, 1))
        width *= 2
    elif 'arch' in backbone:  # Swin's width doubles with each stage.
        stages = len(backbone.arch.depths)
        backbone.arch.update(
            embed_dims=8, depths=[2] * stages, num_heads=[1] * stages
        )
        width = 8 * 2 ** (stages - 1)
    else:
        mixer = backbone.attn_cfg or {}
        if 'num_atoms' in mixer:
            mixer['num_atoms'] //= backbone.embed_dims // width
        if 'num_heads' in mixer:
            mixer['num_heads'] = 1
        backbone.update(embed_dims=width, patch_size=2 * backbone.patch_size)
    for name in 'neck', 'head', 'decode_head':
        part = model.get(name) or {}
        for key in {'in_channels', 'channels', 'embed_dims'} & set(part):
            part[key] = width
        if 'num_heads' in part:
            part['num_heads'] = 1
