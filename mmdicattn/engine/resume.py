"""Hooks for what the Runner overlooks when it resumes a training."""

import warnings
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import (
    BaseLoop,
    EpochBasedTrainLoop,
    IterBasedTrainLoop,
    Runner,
)

from mmdicattn.registry import HOOKS

from .warm_up import shorten_warm_up

# Keys of the message hub, which checkpoints save and a resume restores.
_PROCESSES, _VALIDATED = 'num_processes', 'last_validated_iter'


@HOOKS.register_module()
class ResumeCheckHook(Hook):
    """On resuming, run a missed validation, and compare the processes.

    A checkpoint is saved before its step's validation, which the Runner does
    not run again. Another number of processes gets a warning.
    """

    priority = 'LOWEST'  # A validation needs the other hooks to be ready.

    def before_train(self, runner: Runner) -> None:
        hub, now = runner.message_hub, runner.world_size
        if (before := hub.get_info(_PROCESSES, now)) != now:
            runner.logger.warning(
                f'The number of processes was {before}, and is now {now}. '
                'The order of the samples changes, and so does the total '
                'batch, unless train_dataloader.batch_size makes up for it.'
            )
        hub.update_info(_PROCESSES, now)
        validated = hub.get_info(_VALIDATED) == runner.iter
        if not validated and _validation_is_due(runner):
            runner.logger.info(
                f'The checkpoint has no validation of step {runner.iter}. '
                'Running it now.'
            )
            runner.val_loop.run()
        if runner.iter >= runner.max_iters:
            runner.logger.info('This run has already taken all of its steps.')

    def after_val_iter(self, runner: Runner, batch_idx: int, **_: Any) -> None:
        # after_val_epoch would come too late for the best checkpoint.
        if self.end_of_epoch(runner.val_dataloader, batch_idx):
            runner.message_hub.update_info(_VALIDATED, runner.iter)


def _validation_is_due(runner: Runner) -> bool:
    """Whether the loop validates after the step that it was resumed at."""
    loop = runner.train_loop
    if runner.val_loop is None or loop.iter == 0:
        return False
    if isinstance(loop, IterBasedTrainLoop):
        done, total = loop.iter, loop.max_iters
    elif isinstance(loop, EpochBasedTrainLoop):
        done, total = loop.epoch, loop.max_epochs
        if loop.iter != done * len(loop.dataloader):  # Within an epoch.
            return False
    else:
        return False
    loop._decide_current_val_interval()
    return done >= loop.val_begin and (
        done % loop.val_interval == 0 or done == total
    )


@HOOKS.register_module()
class ResumeScheduleHook(Hook):
    """Make the learning rate follow the run's length, also on resuming.

    A shortened run gets a shorter warm-up. And the Runner restores the old
    schedule, so a finished run that is resumed with more iterations would go
    on at a learning rate of zero, and one that diverged would not get the
    lower rate that its config now has.
    """

    def __init__(self) -> None:
        self._first_settings: list[dict[str, Any]] = []
        self._written_ends: list[int] = []

    def before_run(self, runner: Runner) -> None:
        # Only a loop that is about to run has been built.
        built = runner.param_schedulers
        if isinstance(runner._train_loop, BaseLoop) and isinstance(
            built, list
        ):
            self._written_ends = [scheduler.end for scheduler in built]
            shorten_warm_up(runner)

    def after_load_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        saved = checkpoint.get('param_schedulers')
        built = runner.param_schedulers
        if not (runner._resume and saved and isinstance(built, list)):
            return
        # A test leaves the schedulers as configs.
        ends = [new.end for new in built if not isinstance(new, dict)]
        if not ends:
            return
        # A run that began with the whole warm-up keeps it.
        same_length = [x['end'] for x in saved] in (ends, self._written_ends)
        if same_length and not _has_other_rates(runner, checkpoint):
            return
        del checkpoint['param_schedulers']
        self._first_settings = [
            dict(group) for group in runner.optim_wrapper.param_groups
        ]

    def before_train(self, runner: Runner) -> None:
        ends = self._written_ends
        if ends and (end := runner.param_schedulers[0].end) != ends[0]:
            runner.logger.info(
                f'The warm-up takes {end} steps, not {ends[0]}, as the run '
                f'has only {runner.max_iters}.'
            )
        if not self._first_settings:
            return
        groups = runner.optim_wrapper.param_groups
        for group, settings in zip(groups, self._first_settings, strict=True):
            group.update(settings)
        self._first_settings = []
        with warnings.catch_warnings():
            warnings.simplefilter('ignore')  # The optimiser does not step.
            _fast_forward_schedulers(runner)
        runner.logger.warning(
            'The schedule has another length or rate than in the checkpoint. '
            f'Continuing from step {runner.iter} of the new one.'
        )


def _has_other_rates(runner: Runner, checkpoint: dict[str, Any]) -> bool:
    saved = checkpoint.get('optimizer', {}).get('param_groups', [])
    pairs = zip(saved, runner.optim_wrapper.param_groups, strict=False)
    return any(a.get('initial_lr') != b.get('initial_lr') for a, b in pairs)


def _fast_forward_schedulers(runner: Runner) -> None:
    """Step the schedulers as the finished iterations would have."""
    has_epochs = isinstance(runner.train_loop, EpochBasedTrainLoop)
    for done in range(1, runner.iter + 1):
        ends_epoch = has_epochs and done % len(runner.train_dataloader) == 0
        for scheduler in runner.param_schedulers:
            if ends_epoch or not scheduler.by_epoch:
                scheduler.step()
