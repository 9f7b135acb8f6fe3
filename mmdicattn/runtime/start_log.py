"""The few lines that ``train`` and ``test`` show before their first step.

The config, the environment and the libraries' notices go to the log file.
"""

import logging
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from mmengine.dist import get_backend, is_main_process
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdicattn.compat.patching import replaced
from mmdicattn.engine.helpers import checkpointed_model
from mmdicattn.inference.configs import scored_split

from .device import device_name

_PACKAGE = Path(__file__).parents[1]
_MAX_OWN_LINES, _MAX_HOST_LINES = 14, 4
# The starts of mmengine's warnings that ask nothing of the user.
_NOTICES = (
    '"FileClient" will be deprecated',
    '"HardDiskBackend" is the alias',
    'Advance dataloader',
    'The dataset metainfo from the resumed',
    'The prefix is not set',
)
_FROZEN = 'is skipped since its requires_grad=False'


class StartLog(Hook):
    """Keeps the screen short until the first step, and sums the run up."""

    priority = 'HIGHEST'  # It must run before the first step is logged.

    def __init__(self, device: str) -> None:
        self._device = device
        self._logger: Any = None
        self._is_starting = True
        self._lines: Counter[bool] = Counter()  # By whether they are ours.
        self._early_warnings: list[str] = []

    @contextmanager
    def diverting_warnings(self) -> Iterator[None]:
        """Send the libraries' Python warnings to the log file."""
        show = warnings.showwarning

        def divert(message: Any, kind: Any, file: str, *rest: Any) -> None:
            text = f'{kind.__name__} in {file}: {message}'
            if not self._is_starting or (_is_ours(file) and is_main_process()):
                show(message, kind, file, *rest)
            elif self._logger is None:
                self._early_warnings.append(text)
            else:
                self._log_to_file(text)

        try:
            with replaced(warnings, showwarning=divert):
                yield
        finally:
            self._is_starting = False

    def attach(self, logger: logging.Logger) -> None:
        self._logger = logger
        logger.handlers[0].addFilter(self._show)  # The screen's handler.
        for text in self._early_warnings:
            self._log_to_file(text)

    def before_run(self, runner: Runner) -> None:
        is_training = not isinstance(runner._train_loop, dict | None)
        for line in _summary(runner, self._device, is_training):
            runner.logger.info(line)

    def after_val_epoch(self, runner: Runner, metrics: Any = None) -> None:
        if self._is_starting:  # A resumed run has made up for a validation.
            scores = (f'{k}: {v:.2f}' for k, v in metrics.items())
            runner.logger.info(f'Validation: {"  ".join(scores)}')

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        self._is_starting = False

    after_test_iter = after_train_iter

    def _log_to_file(self, text: str) -> None:
        self._logger.info(text, extra=dict(is_for_file=True))

    def _show(self, record: logging.LogRecord) -> bool:
        if not self._is_starting or record.levelno >= logging.ERROR:
            return True
        is_ours = _is_ours(record.pathname)
        text, *rest = record.getMessage().splitlines() or ['']
        is_notice = record.levelno < logging.WARNING and not is_ours
        if is_notice or text.startswith(_NOTICES) or text.endswith(_FROZEN):
            return False
        if hasattr(record, 'is_for_file'):
            return False
        self._lines[is_ours] += 1
        room = _MAX_OWN_LINES if is_ours else _MAX_HOST_LINES
        room -= self._lines[is_ours]
        if room == 0:
            text = 'There are more warnings in the log file.'
        elif rest:
            text += ' (The log file has the rest.)'
        if room >= 0:
            # The log file's handler gets the same record, and needs it whole.
            short = dict(vars(record), msg=text, args=())
            self._logger.handlers[0].emit(logging.makeLogRecord(short))
        return False


def _is_ours(file: str) -> bool:
    return Path(file).is_relative_to(_PACKAGE)


def _summary(runner: Runner, device: str, is_training: bool) -> Iterator[str]:
    processes = runner.world_size
    yield (
        f'Device: {device_name(device)}; backend: {get_backend() or "none"}; '
        f'processes: {processes}'
    )

    loops = {scored_split(runner.cfg): runner._test_loop}
    if is_training:
        loops = dict(training=runner.train_loop, validation=runner.val_loop)
    loaders = {name: x.dataloader for name, x in loops.items() if x}
    first = next(iter(loaders.values()))
    counts = [f'{len(x.dataset):,} {name}' for name, x in loaders.items()]
    classes = getattr(first.dataset, 'metainfo', {}).get('classes')
    in_classes = f', in {len(classes):,} classes' if classes else ''
    yield f'Data: {" and ".join(counts)} samples{in_classes}'

    model = checkpointed_model(runner)
    parts = (
        getattr(model, x, None) for x in ('backbone', 'decode_head', 'head')
    )
    names = [type(part).__name__ for part in parts if part is not None]
    size = sum(weight.numel() for weight in model.parameters())
    yield (
        f'Model: {" with ".join(names) or type(model).__name__}, '
        f'{size:,} parameters'
    )

    each = first.batch_size or getattr(first.batch_sampler, 'batch_size', 1)
    total, length = each * processes, ''
    if is_training:
        total *= getattr(runner.optim_wrapper, '_accumulative_counts', 1)
        length = f'; steps: {runner.max_iters:,}'
    yield f'Batch: {each} in each process; total batch: {total}{length}'
    yield f'Full log: {runner.logger.log_file}'
