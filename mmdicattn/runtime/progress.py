"""A progress bar on the screen, while the Runner's output goes to a file."""

import sys
from collections.abc import Iterator
from contextlib import (
    ExitStack,
    contextmanager,
    redirect_stderr,
    redirect_stdout,
)
from pathlib import Path
from typing import Any

from mmengine.hooks import Hook
from mmengine.runner import Runner
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from mmdicattn.io.writer import Writer


class ProgressHook(Hook):
    def __init__(self, progress: Progress, title: str = 'Training') -> None:
        self._progress, self._title = progress, title

    def before_train(self, runner: Runner) -> None:
        self._task = self._progress.add_task(
            self._title, total=runner.max_iters, completed=runner.iter
        )

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        self._progress.advance(self._task)


@contextmanager
def progress_instead_of_log(writer: Writer, log: Path) -> Iterator[Progress]:
    """Send all output to ``log``, and yield the bars."""
    progress = Progress(
        *Progress.get_default_columns(),
        MofNCompleteColumn(),
        console=Console(file=sys.stderr),
        refresh_per_second=2,
        redirect_stdout=False,
        redirect_stderr=False,
    )
    stack = ExitStack()
    partial = stack.enter_context(writer.file(log))
    try:
        with (
            progress,
            partial.open('w', buffering=1, encoding='utf-8') as file,
            redirect_stdout(file),
            redirect_stderr(file),
        ):
            yield progress
    finally:
        stack.close()  # It keeps the log of a failed run too.
