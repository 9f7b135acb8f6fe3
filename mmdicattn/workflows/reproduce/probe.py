"""Trying a recipe for a few steps, to check it and to see what it costs."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import mmengine
from mmengine.config import Config
from mmengine.dataset import default_collate, pseudo_collate
from mmengine.device import get_device
from mmengine.optim import build_optim_wrapper
from mmengine.runner import autocast
from torch import no_grad

from mmdicattn.engine.param_groups import merge_groups
from mmdicattn.inference.configs import CLOUDS, task_of
from mmdicattn.runtime.data_folders import require_data_folders
from mmdicattn.runtime.device import check_device, check_gpus
from mmdicattn.workflows.benchmark.measure import seconds_per_call

from .runs import Recipe, Run, is_attacked
from .subset import subset_indices

_CPU_BATCH = 8  # On a CPU this many are timed, and the time is scaled.
_CPU_SECONDS = 1.0  # More are timed if that takes no longer than this.
_START_SECONDS = 8
_GRADIENT_PASSES = 33  # FGSM and ten PGD steps cost this many forward passes.


@dataclass(frozen=True)
class Probe:
    """What a few steps have shown about a recipe."""

    parameters: int
    sizes: dict[str, int]  # The number of samples in each split.
    step_seconds: float
    image_seconds: float  # The time to score one image.

    def images(self, run: Run) -> list[int]:
        """Count the images that a run trains on, and those that it scores."""
        return [
            len(subset_indices(self.sizes[split], part, limit))
            for split, part, limit in run.subsets
        ]

    def seconds(self, run: Run) -> float:
        """Estimate the run's duration."""
        cfg, (train, test) = run.recipe.cfg, self.images(run)
        epoch = math.ceil(train / cfg.train_dataloader.batch_size)
        count, unit = run.length
        steps = count * epoch if unit == 'epochs' else count
        is_final = run.stage == 'final'
        if is_final and run.seed == 0 and run.recipe.row.shares_training:
            steps = 0  # The search has already trained this model.
        if is_final and is_attacked(cfg):
            # Most attacks succeed long before they run out of queries.
            test *= _GRADIENT_PASSES + cfg.test_cfg.get('queries', 1000) // 4
        scoring = test * self.image_seconds / run.recipe.settings.nproc
        return _START_SECONDS + steps * self.step_seconds + scoring


def probe(recipe: Recipe) -> Probe:
    cfg, settings, data = recipe.cfg, recipe.settings, recipe.row.data
    mmengine.utils.import_modules_from_strings(**cfg.custom_imports)
    mmengine.init_default_scope(cfg.default_scope)
    check_gpus(settings.nproc)
    check_device(get_device())
    splits = ['train', 'test', 'val'] if data.has_val else ['train', 'test']
    require_data_folders(cfg, *splits)
    sets = {
        split: mmengine.DATASETS.build(cfg[f'{split}_dataloader'].dataset)
        for split in splits
    }
    sizes = {split: len(dataset) for split, dataset in sets.items()}
    found = sizes['train'], sizes['test']
    full = data.train_size, data.test_size
    gap = max(abs(a - b) for a, b in zip(found, full, strict=True))
    if gap > data.margin and settings.schedule != 'smoke':
        raise ValueError(
            f'{data.name} has {full[0]:,} training and {full[1]:,} test '
            f'{data.unit}, but this copy has {found[0]:,} and {found[1]:,}. '
            'Only --schedule smoke runs on a part of it.'
        )

    model = mmengine.MODELS.build(cfg.model).to(get_device())
    step = _step_seconds(recipe, model, sets['train'])
    count = min(cfg.test_dataloader.batch_size, _CPU_BATCH)
    batch = _batch(cfg, sets['test'], count)
    with no_grad():
        scoring = _time(partial(model.eval().test_step, batch))
    parameters = sum(p.numel() for p in model.parameters() if p.requires_grad)
    return Probe(parameters, sizes, step, scoring / count)


def _step_seconds(recipe: Recipe, model: Any, dataset: Any) -> float:
    cfg = recipe.cfg
    loader = cfg.train_dataloader
    size = max(loader.batch_size // recipe.settings.nproc, 1)
    optimiser = build_optim_wrapper(model, cfg.optim_wrapper)
    merge_groups(optimiser)

    def load_and_step(count: int) -> tuple[float, float]:
        load = partial(_batch, cfg, dataset, count)
        step = partial(model.train_step, load(), optimiser)
        with autocast(enabled=recipe.settings.amp):
            return _time(load), _time(step)

    if get_device() != 'cpu':
        loading, step = load_and_step(size)
        return max(step, loading / max(loader.num_workers, 1))
    count = min(size, _CPU_BATCH)
    seconds = sum(load_and_step(count))
    # A small step is mostly fixed costs, which scaling would multiply.
    if (more := min(size, int(count * _CPU_SECONDS / seconds))) > count:
        count, seconds = more, sum(load_and_step(more))
    return seconds * size / count


def _batch(cfg: Config, dataset: Any, count: int) -> Any:
    # mmpretrain's preprocessor would stack images, but not clouds.
    collate = default_collate if task_of(cfg) == CLOUDS else pseudo_collate
    return collate([dataset[i % len(dataset)] for i in range(count)])


def _time(work: Callable[[], object]) -> float:
    work()  # The first call sets things up.
    return seconds_per_call(work, get_device())
