"""Stopping a diverged run before it can replace a good checkpoint."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.optim import AmpOptimWrapper
from mmengine.runner import Runner

from ..registry import HOOKS
from ._batches import name_of, samples_of
from ._layers import bare_model

_KEPT = 'Nothing has been saved since, so --resume finds a good checkpoint.'


@HOOKS.register_module()
class FiniteLossHook(Hook):
    """Stop at a loss that is not finite, and never save such weights."""

    priority = 'ABOVE_NORMAL'  # Ahead of the hook that saves.

    def after_train_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Mapping[str, Any] | None = None,
    ) -> None:
        losses = {
            name: float(torch.as_tensor(value).detach())
            for name, value in (outputs or {}).items()
            if 'loss' in name
        }
        if bad := [k for k, v in losses.items() if not math.isfinite(v)]:
            terms = ', '.join(f'{name} is {losses[name]}' for name in bad)
            raise ValueError(
                f'The loss is not finite at step {runner.iter + 1}: {terms}. '
                f'{_cause(runner, data_batch)} {_KEPT}'
            )

    def before_save_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        # A finite loss can have had a gradient that was not.
        for name, weight in bare_model(runner).named_parameters():
            if not weight.isfinite().all():
                raise ValueError(
                    f'The weight {name} is not finite after the last step. '
                    f'{_divergence(runner)} {_KEPT}'
                )


def _cause(runner: Runner, batch: Any) -> str:
    samples = samples_of(batch)
    inputs = batch.get('inputs', []) if samples else []
    for values, sample in zip(inputs, samples, strict=False):
        if torch.is_tensor(values) and not values.isfinite().all():
            return (
                f'The input from {name_of(sample)} holds NaN or an infinity: '
                'mend that sample, or the pipeline.'
            )
    names = ', '.join(map(name_of, samples[:8])) + ', ...' * (len(samples) > 8)
    return _divergence(runner) + f' The batch was {names}.' * bool(samples)


def _divergence(runner: Runner) -> str:
    wrapper = runner.optim_wrapper
    rate = max(max(rates) for rates in wrapper.get_lr().values())
    amp = ', or drop --amp' * isinstance(wrapper, AmpOptimWrapper)
    return (
        f'The run has probably diverged, at a learning rate of {rate:.3g}: '
        f'lower optim_wrapper.optimizer.lr{amp}.'
    )
