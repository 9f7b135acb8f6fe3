"""How long to train, and whether the encoder trains too."""

import math
from bisect import bisect_right
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from mmengine.config import Config

from mmdicattn.io.folders import list_text
from mmdicattn.models.encoder.cache import CACHE_MIB
from mmdicattn.validation import is_finite

from .config_text import config_text
from .plans import DataPlan, ModelPlan, Schedule
from .speed import Speed, has_fast_bfloat16, measure_speed

_MAX_STEPS = 80_000  # Without a budget.
_MAX_MINUTES = 10_000
_MIN_STEPS = 10
_MIN_TUNING_STEPS = 3000  # With fewer, a frozen encoder does better.
_TUNING_COST = 3  # A forward and a backward pass, in forward passes.
_VIEW_SHARE, _VAL_SHARE = 0.4, 0.15  # Of a budget.
_DEFAULT_VIEWS = 1000  # Of all images together, without a budget.
_SAVE_SECONDS = 120


def check_minutes(minutes: object) -> None:
    if not (is_finite(minutes) and 0 < minutes <= _MAX_MINUTES):  # type: ignore[operator]
        raise ValueError(
            f'minutes must be above 0 and at most {_MAX_MINUTES:,}, got '
            f'{minutes!r}.'
        )


def default_schedule(data: DataPlan, plan: ModelPlan, device: str) -> Schedule:
    """Size the training by the data. A CPU leaves an encoder frozen."""
    is_frozen = plan.start == 'encoder' and device == 'cpu'
    epochs, fewest = (200, 2000) if plan.start == 'scratch' else (50, 500)
    batch = 8 if data.encoding else 32
    if plan.start == 'encoder' and data.encoding:
        fewest, batch = 2000, 4 if device == 'cpu' else batch
    batches = data.count('train') / batch
    if data.scale:  # An epoch draws crops of a quarter of the area.
        batches *= max(
            data.areas.mean() * (data.scale / plan.crop) ** 2 / 4, 1
        )
    steps = min(max(round(epochs * batches / 500) * 500, fewest), _MAX_STEPS)
    interval = min(steps // 10, 2000)
    views = _views(data, plan, _DEFAULT_VIEWS, 4) if is_frozen else None
    return Schedule(steps, batch, interval, min(interval, 500), views)


def timed_schedule(
    data: DataPlan, plan: ModelPlan, device: str, minutes: float
) -> Schedule:
    """Size the training so that it takes about that long here."""
    seconds = 60 * minutes
    trial = default_schedule(data, plan, device)
    trial = trial._replace(bfloat16=has_fast_bfloat16(device))
    measure = partial(_measure, data, plan, device)
    speed = measure(trial)
    tuning_step = speed.step + _TUNING_COST * trial.batch_size * speed.view
    if trial.views and seconds >= _MIN_TUNING_STEPS * tuning_step:
        speed = measure(trial := trial._replace(views=None))
    return fill_budget(data, plan, trial, speed, seconds)


def fill_budget(
    data: DataPlan,
    plan: ModelPlan,
    trial: Schedule,
    speed: Speed,
    seconds: float,
) -> Schedule:
    """Share the seconds among validation, new views and steps."""
    whole_val = speed.score * data.count('val')
    val_step = min(
        math.ceil(whole_val / (_VAL_SHARE * seconds)), data.count('val')
    )
    one_val = whole_val / val_step
    # A frozen encoder's validation features are cached, but its head's last
    # step is hardly ever worse than an earlier one.
    rounds = min(max(int(_VAL_SHARE * seconds / one_val), 1), 10)
    rounds = 1 if trial.views else rounds
    left = seconds - speed.start - rounds * one_val

    views, images, value_bytes = (
        None,
        data.count('train'),
        4 - 2 * trial.bfloat16,
    )
    if trial.views:
        wanted = _VIEW_SHARE * left / max(speed.view, 1e-4)
        views = _views(data, plan, wanted, value_bytes)

    def duration(steps: int) -> float:
        if not views:
            return steps * speed.step
        draws = steps * trial.batch_size
        # The sampler takes each image in turn, and any one of its views.
        seen = min(
            images * views * (1 - (1 - 1 / views) ** (draws / images)), draws
        )
        kept = min(_capacity(plan, value_bytes) / seen, 1)
        return (
            steps * speed.step + (draws - kept * (draws - seen)) * speed.view
        )

    lengths = range(1, 10**8)
    steps = max(bisect_right(lengths, left, key=duration), _MIN_STEPS)
    saves = math.ceil(seconds / _SAVE_SECONDS)
    return trial._replace(
        steps=steps,
        val_interval=math.ceil(steps / rounds),
        save_interval=math.ceil(steps / saves),
        views=views,
        val_step=val_step,
    )


def stored_schedule(cfg: Config) -> Schedule:
    """Read back what ``config_text`` has written."""
    indices = cfg.val_dataloader.dataset.get('indices') or [0, 1]
    return Schedule(
        cfg.train_cfg.max_iters,
        cfg.train_dataloader.batch_size,
        cfg.train_cfg.val_interval,
        cfg.default_hooks.checkpoint.interval,
        cfg.train_dataloader.dataset.get('views'),
        cfg.optim_wrapper.type == 'AmpOptimWrapper',
        indices[1] if indices[1:] else 10**9,
    )


def _measure(
    data: DataPlan, plan: ModelPlan, device: str, trial: Schedule
) -> Speed:
    with TemporaryDirectory() as folder:
        train, val = data.splits['train'], data.splits['val']
        if train.exclusion:  # The list of held-out images is not written yet.
            held = Path(folder, 'val.txt')
            held.write_text(list_text(val.names), 'utf-8')
            train, val = (
                train._replace(exclusion=held),
                val._replace(listing=held),
            )
        data = data._replace(splits=dict(train=train, val=val))
        cfg = Config.fromstring(config_text(data, plan, trial), '.py')
        return measure_speed(cfg, data.count('train'), device, folder)


def _views(
    data: DataPlan, plan: ModelPlan, total: float, value_bytes: int
) -> int:
    """Share that many views among the images, as far as the cache holds."""
    images = data.count('train')
    room = _capacity(plan, value_bytes) // (images + data.count('val'))
    return max(min(round(total / images), room), 1)


def _capacity(plan: ModelPlan, value_bytes: int) -> int:
    """Count the crops whose features fit in the cache."""
    side = plan.crop * plan.backbone.get('zoom', 1)
    maps = zip(plan.widths[1:], plan.strides, strict=True)
    values = sum(C * (side / stride) ** 2 for C, stride in maps)
    return int(CACHE_MIB * 2**20 / value_bytes / (values or plan.widths[0]))
