"""Timing a config's training on this machine, in a trial of a few steps."""

import time
from contextlib import redirect_stderr, redirect_stdout
from io import StringIO
from statistics import mean, median
from typing import Any, NamedTuple

import torch
from mmengine.config import Config
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdicattn.engine.helpers import unwrap_model
from mmdicattn.runtime.runner import runner_config, running

_SECONDS = 1.5  # For which each kind of work is timed, at least.
_MIN_STEPS = 3
_VIEW_BATCHES = 4  # The views of so many batches are encoded, and then reused.
_OVERRIDES = {
    'train_cfg.max_iters': 10**6,
    'train_cfg.val_interval': 10**6,
    'default_hooks.checkpoint': None,
    'default_hooks.data_check.num_samples': 0,
}


class Speed(NamedTuple):
    """The seconds that each part of a training takes."""

    start: float
    step: float  # With any features already in the cache.
    view: float  # To read one crop, and encode it with a frozen encoder.
    score: float  # For one validation image.


def measure_speed(
    cfg: Config, num_images: int, device: str, folder: str
) -> Speed:
    """Run the config in a scratch folder, with its real data and hooks."""
    begun = time.perf_counter()
    cfg.merge_from_dict(_OVERRIDES)
    if (loader := cfg.train_dataloader).dataset.get('views'):
        wanted = _VIEW_BATCHES * loader.batch_size
        indices = [*range(0, num_images, max(num_images // wanted, 1))][
            :wanted
        ]
        loader.dataset.update(indices=indices, views=wanted // len(indices))
    with (
        redirect_stdout(StringIO()),
        redirect_stderr(StringIO()),
    ):
        cfg = runner_config(cfg, 'train', work_dir=folder, device=device)
        with running(cfg, 'train', device) as runner:
            runner.register_hook(timer := _StepTimer(), 'LOWEST')
            runner.train()
            score = _time_validation(runner)
    return Speed(timer.started - begun, *timer.step_and_view(), score)


class _StepTimer(Hook):
    """Notes each step's time and newly encoded views, and ends the trial."""

    def before_train(self, runner: Runner) -> None:
        backbone = unwrap_model(runner).backbone
        self._cache = getattr(backbone, 'cache', ())
        self._steps: list[tuple[float, int]] = []
        self._last, self._cached = time.perf_counter(), 0

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        now, cached = time.perf_counter(), len(self._cache)
        if runner.iter == 0:  # The first step sets up its operators.
            self.started = now
        else:
            self._steps.append((now - self._last, cached - self._cached))
        self._last, self._cached = now, cached
        warm = self._warm_steps()
        if len(warm) >= _MIN_STEPS and sum(warm) >= _SECONDS:
            runner.train_loop.stop_training = True

    def step_and_view(self) -> tuple[float, float]:
        step = mean(self._warm_steps())
        views = [(x - step) / count for x, count in self._steps if count]
        return step, max(median(views or [0]), 0)

    def _warm_steps(self) -> list[float]:
        return [seconds for seconds, count in self._steps if not count]


@torch.no_grad()
def _time_validation(runner: Runner) -> float:
    loader, seconds = runner.val_dataloader, list[float]()
    runner.model.eval()
    for batch in loader:
        begun = time.perf_counter()
        runner.model.val_step(batch)
        seconds.append(time.perf_counter() - begun)
        if sum(seconds) >= _SECONDS:
            break
    # A large image comes in several tiles.
    images = getattr(loader.dataset, 'dataset', loader.dataset)
    return median(seconds) * len(loader) / len(images)
