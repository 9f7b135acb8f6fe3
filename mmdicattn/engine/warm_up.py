"""Shortening a recipe's warm-up when its run has been shortened."""

from collections.abc import Mapping
from typing import Any

from mmengine.optim import LinearLR
from mmengine.runner import EpochBasedTrainLoop, Runner

# The warm-ups of our recipes, in every release. A stored config does not say
# who wrote a value, so any other length is taken for the user's own choice.
_STEPS, _EPOCHS = (30, 100, 1500), (1, 5, 10)
# No recipe warms up for more than a fifth of its full length.
_MAX_SHARE = 5


def shorten_warm_up(runner: Runner) -> None:
    """Limit the warm-up to a fifth of the run.

    This applies to a warm-up that multiplies a decay over the whole run, if
    it is one of ours or would last to the end.
    """
    if len(runner.param_schedulers) < 2:
        return
    (warm_up, *decays), total = runner.param_schedulers, runner.max_iters
    limit = max(total // _MAX_SHARE, 2)  # LinearLR needs two steps to rise.
    is_too_long = (
        isinstance(warm_up, LinearLR)
        and warm_up.start_factor < warm_up.end_factor
        and not (warm_up.by_epoch or warm_up.begin)
        and warm_up.end > limit
        and all(_spans_the_run(decay, runner) for decay in decays)
        and (warm_up.end >= total or warm_up.end in _our_lengths(runner))
    )
    if is_too_long and not _is_set_by_reproduce(runner.cfg):
        warm_up.end, warm_up.total_iters = limit, limit - 1


def _spans_the_run(decay: Any, runner: Runner) -> bool:
    end = runner.max_epochs if decay.by_epoch else runner.max_iters
    return (decay.begin, decay.end) == (0, end)


def _our_lengths(runner: Runner) -> list[int]:
    if not isinstance(runner.train_loop, EpochBasedTrainLoop):
        return [*_STEPS]
    return [count * len(runner.train_dataloader) for count in _EPOCHS]


def _is_set_by_reproduce(cfg: Mapping[str, Any]) -> bool:
    """That command sets the warm-up for its own lengths, not for a user's."""
    overrides = cfg.get('reproduce', {}).get('cfg_options', {})
    return 'reproduce' in cfg and not any(
        key.startswith('train_cfg.max_') for key in overrides
    )
