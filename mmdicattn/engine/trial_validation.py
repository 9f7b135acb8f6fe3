"""Validating on a few samples before the first step, leaving no trace."""

import math
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, redirect_stdout
from functools import partial
from io import StringIO
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from mmengine import dist
from mmengine.hooks import CheckpointHook, EarlyStoppingHook, Hook
from mmengine.logging import MMLogger
from mmengine.optim import ReduceOnPlateauParamScheduler
from mmengine.runner import Runner
from torch.utils.data import DataLoader, IterableDataset, Subset

from mmdicattn.compat.patching import replaced
from mmdicattn.models.isolation import isolated_eval

from .mean_pixel_accuracy import MeanPixelAccuracyHook
from .shared_errors import (
    failing_together,
    stop_if_any_failed,
)

_NUM_SAMPLES = 3
# The attributes in which OpenMMLab's metrics name the files that they write.
_OUTPUTS = dict(output_dir='', out_file_path='x.pkl', outfile_prefix='x')


def try_validation(runner: Runner, checks: Sequence[Hook]) -> None:
    """Run the validation loop with no hooks but ``checks`` and ours for mPA.

    Raise in every process if it fails in one, or if it lacks a score that the
    training will ask for.
    """
    loop = runner.val_loop
    if not _is_indexed(loop.dataloader):
        return
    adders = [x for x in runner.hooks if isinstance(x, MeanPixelAccuracyHook)]
    with failing_together():
        with (
            _silence(),
            isolated_eval(runner.model),
            _guarded(loop.evaluator),
            replaced(loop, dataloader=_few_samples(loop.dataloader)),
            replaced(runner, _hooks=[*checks, *adders]),
        ):
            scores = loop.run()
        _check_names(runner, scores)


def _is_indexed(loader: Any) -> bool:
    return isinstance(loader, DataLoader) and not isinstance(
        loader.dataset, IterableDataset
    )


def _few_samples(loader: DataLoader) -> DataLoader:
    """Give each process a full batch or more, and start no workers."""
    rank, processes = dist.get_dist_info()
    size = len(loader.dataset)  # type: ignore[arg-type]
    batch = getattr(loader.batch_sampler, 'batch_size', 1)
    count = min(max(_NUM_SAMPLES, batch * processes), size)
    count = math.ceil(count / processes) * processes
    indices = np.linspace(0, size - 1, count, dtype=int).tolist()
    return DataLoader(
        Subset(loader.dataset, indices),
        batch_size=batch,
        sampler=range(rank, count, processes),
        collate_fn=loader.collate_fn,
    )


@contextmanager
def _guarded(evaluator: Any) -> Iterator[None]:
    """Let no metric keep a file, or leave a process waiting for another."""
    errors: list[Exception] = []

    def evaluate(original: Callable[[int], Any], size: int) -> Any:
        stop_if_any_failed()
        try:
            return original(size)
        except Exception as error:
            if not dist.is_main_process():
                raise
            errors.append(error)
            dist.broadcast_object_list([{}])  # The others await the scores.
            return {}

    with ExitStack() as stack:
        folder = stack.enter_context(TemporaryDirectory())
        for metric in getattr(evaluator, 'metrics', []):
            changes: dict[str, Any] = {
                name: str(Path(folder, file))
                for name, file in _OUTPUTS.items()
                if getattr(metric, name, None)
            }
            changes['evaluate'] = partial(evaluate, metric.evaluate)
            stack.enter_context(replaced(metric, **changes))
        yield
    if errors:
        raise errors[0]


@contextmanager
def _silence() -> Iterator[None]:
    with (
        replaced(MMLogger.get_current_instance(), disabled=True),
        redirect_stdout(StringIO()),
        warnings.catch_warnings(),
    ):
        warnings.simplefilter('ignore')
        yield


def _check_names(runner: Runner, scores: dict[str, Any]) -> None:
    # An untrained detector may have no scores, and a user's hook may add some.
    if not scores or any(map(_may_add_scores, runner.hooks)):
        return
    for option, name in _wanted_scores(runner):
        if name not in scores:
            raise ValueError(
                f'{option} is {name!r}, and validation gives only '
                f'{", ".join(scores)}. Choose one of these, or add the metric '
                'to val_evaluator.'
            )


def _may_add_scores(hook: Hook) -> bool:
    package = hook.after_val_epoch.__module__.partition('.')[0]
    return package not in ('mmdet', 'mmdicattn', 'mmengine', 'mmpretrain')


def _wanted_scores(runner: Runner) -> Iterator[tuple[str, str]]:
    schedulers = runner.param_schedulers
    for user in *runner.hooks, *(schedulers or []):
        if isinstance(user, CheckpointHook):
            names = set(user.save_best or []) - {'auto'}
            yield from (('save_best', name) for name in sorted(names))
        elif isinstance(user, ReduceOnPlateauParamScheduler) or (
            isinstance(user, EarlyStoppingHook) and user.strict
        ):
            yield f"{type(user).__name__}'s monitor", user.monitor
