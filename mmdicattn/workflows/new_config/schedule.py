"""How long to train, and whether the encoder trains too."""

import math
from bisect import bisect_right
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mmengine.config import Config

from mmdicattn.inference.precision import has_fast_bfloat16
from mmdicattn.io.folders import list_text
from mmdicattn.models.encoder.cache import CACHE_MIB
from mmdicattn.validation import is_finite

from .config_text import config_text
from .plans import DataPlan, ModelPlan, Schedule
from .speed import Speed, measure_speed

_MAX_STEPS = 80_000  # Without a budget.
_MAX_MINUTES = 10_000
MIN_STEPS = 10
_MIN_SCORED = 8  # Validation images, whatever the budget.
_MIN_TUNING_STEPS = 3000  # For fewer, the encoder stays frozen.
_TUNING_COST = 3  # A forward and a backward pass, in forward passes.
_VIEW_SHARE, _VAL_SHARE = 0.4, 0.15  # Of a budget.
_USES_OF_A_VIEW = 8  # Without a budget.
_TRAINING_ROOM = 0.8  # Of the cache. Held-out images get the rest.
_SAVE_SECONDS = 120


def check_minutes(minutes: object) -> None:
    if not (is_finite(minutes) and 0 < minutes <= _MAX_MINUTES):  # type: ignore[operator]
        raise ValueError(
            f'minutes must be above 0 and at most {_MAX_MINUTES:,}, got '
            f'{minutes!r}.'
        )


def default_schedule(data: DataPlan, plan: ModelPlan, device: str) -> Schedule:
    """Size the training by the data. A CPU leaves an encoder frozen."""
    epochs, fewest = (200, 2000) if plan.start == 'scratch' else (50, 500)
    batch = 8 if data.encoding else 32
    if plan.start == 'encoder' and data.encoding:
        fewest, batch = 2000, 4 if device == 'cpu' else batch
    batches = _crops_per_epoch(data, plan) / batch
    steps = min(max(round(epochs * batches / 500) * 500, fewest), _MAX_STEPS)
    interval = min(steps // 10, 2000)
    schedule = Schedule(steps, batch, interval, min(interval, 500))
    if device != 'cpu' or not _may_freeze(data, plan):
        return schedule
    views = _views(data, plan, schedule, steps * batch / _USES_OF_A_VIEW)
    return schedule._replace(frozen=True, views=views)


def timed_schedule(
    data: DataPlan, plan: ModelPlan, device: str, minutes: float
) -> Schedule:
    """Size the training so that it takes about that long here."""
    seconds, measure = 60 * minutes, partial(_measure, data, plan, device)
    fill = partial(_fill_budget, data, plan, seconds)
    tuned = default_schedule(data, plan, device)._replace(
        frozen=False, views=None, bfloat16=has_fast_bfloat16(device)
    )
    if not _may_freeze(data, plan):
        return fill(tuned, measure(tuned))
    # The likelier choice is timed first, as it often settles the other.
    frozen = tuned._replace(frozen=True, views=1)
    longest_step = seconds / _MIN_TUNING_STEPS
    if device != 'cpu':
        if (speed := measure(tuned)).step <= longest_step:
            return fill(tuned, speed)
        return fill(frozen, measure(frozen))
    speed = measure(frozen)
    encoding = _TUNING_COST * tuned.batch_size * speed.view
    if speed.step + encoding <= longest_step:
        return fill(tuned, measure(tuned))
    return fill(frozen, speed)


def stored_schedule(cfg: Config) -> Schedule:
    """Read back from a generated config what its summary says."""
    return Schedule(
        cfg.train_cfg.max_iters,
        cfg.train_dataloader.batch_size,
        cfg.train_cfg.val_interval,
        cfg.default_hooks.checkpoint.interval,
        cfg.model.backbone.get('frozen', False),
        cfg.train_dataloader.dataset.get('views'),
        cfg.optim_wrapper.type == 'AmpOptimWrapper',
        2 if 'indices' in cfg.val_dataloader.dataset else 1,
    )


def _may_freeze(data: DataPlan, plan: ModelPlan) -> bool:
    """A classifier's bands after the third count only by fine-tuning."""
    has_unseen_bands = plan.is_pooled and data.bands.channels > 3
    return plan.start == 'encoder' and not has_unseen_bands


def _fill_budget(
    data: DataPlan,
    plan: ModelPlan,
    seconds: float,
    trial: Schedule,
    speed: Speed,
) -> Schedule:
    """Share the seconds among validation, new views and steps."""
    whole_val = speed.score * data.count('val')
    val_seconds = _VAL_SHARE * seconds
    widest_step = max(data.count('val') // _MIN_SCORED, 1)
    val_step = min(math.ceil(whole_val / val_seconds), widest_step)
    one_val = whole_val / val_step
    # Over a frozen encoder, the last step is hardly ever worse than another.
    rounds = 1 if trial.frozen else min(max(int(val_seconds / one_val), 1), 10)
    left = seconds - speed.start - rounds * one_val
    views = None
    if trial.frozen:
        affordable = _VIEW_SHARE * left / max(speed.view, 1e-4)
        views = _views(data, plan, trial, affordable)

    def duration(steps: int) -> float:
        encoded = draws = float(steps * trial.batch_size)
        if views:
            # The sampler takes each image in turn, and any of its views.
            images = data.count('train')
            missed = (1 - 1 / views) ** (draws / images)
            seen = min(images * views * (1 - missed), draws)
            encoded -= min(_capacity(plan, trial) / seen, 1) * (draws - seen)
        return steps * speed.step + encoded * speed.view

    steps = max(bisect_right(range(1, 10**8), left, key=duration), MIN_STEPS)
    return trial._replace(
        steps=steps,
        val_interval=math.ceil(steps / rounds),
        save_interval=math.ceil(steps / math.ceil(seconds / _SAVE_SECONDS)),
        views=views,
        val_step=val_step,
    )


def _measure(
    data: DataPlan, plan: ModelPlan, device: str, trial: Schedule
) -> Speed:
    with TemporaryDirectory() as folder:
        train, val = data.splits['train'], data.splits['val']
        if train.exclusion:  # The list of held-out images is not written yet.
            held = Path(folder, 'val.txt')
            held.write_text(list_text(val.names), 'utf-8')
            train = train._replace(exclusion=held)
            val = val._replace(listing=held)
        data = data._replace(splits=dict(train=train, val=val))
        cfg = Config.fromstring(config_text(data, plan, trial), '.py')
        return measure_speed(cfg, data.count('train'), device, folder)


def _crops_per_epoch(data: DataPlan, plan: ModelPlan) -> float:
    """With a scale, an epoch draws crops of a quarter of the area."""
    each = data.areas.mean() * ((data.scale or 0) / plan.crop) ** 2 / 4
    return data.count('train') * max(each, 1)


def _views(
    data: DataPlan, plan: ModelPlan, schedule: Schedule, total: float
) -> int | None:
    """Share that many views among the images, as far as the cache holds.

    Return None if its bound alone would keep a part of the data unseen.
    """
    room = _TRAINING_ROOM * _capacity(plan, schedule)
    if min(total, _crops_per_epoch(data, plan)) > room:
        return None
    return max(round(min(total, room) / data.count('train')), 1)


def _capacity(plan: ModelPlan, schedule: Schedule) -> float:
    """Count the crops whose features fit in the cache."""
    side = plan.crop * plan.backbone.get('zoom', 1)
    maps = zip(plan.widths[1:], plan.strides, strict=True)
    values = sum(C * (side / stride) ** 2 for C, stride in maps)
    size = (values or plan.widths[0]) * (2 if schedule.bfloat16 else 4)
    return CACHE_MIB * 2**20 / size
