"""Training and testing one run, in a child process with a log file.

The OpenMMLab libraries keep global state, and a GPU's memory is freed only on
exit, so no two runs share a process.
"""

import multiprocessing
import os
import re
import subprocess
import sys
import traceback
from collections.abc import Callable
from datetime import date
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch
from filelock import FileLock
from mmengine.device import get_device

from mmdicattn import __version__
from mmdicattn.compat.config_text import config_text
from mmdicattn.io.writer import Writer
from mmdicattn.runtime.errors import explain
from mmdicattn.workflows.benchmark.report import hardware
from mmdicattn.workflows.test import test
from mmdicattn.workflows.train import train

from .probe import Probe
from .recipe_check import fingerprint
from .records import Record, write_records
from .runs import Run

# A checkpoint of another name is a copy that the user has made.
_SAVED = re.compile(r'((epoch|iter)_\d+|interrupted)\.pth')


class ChildFailed(ValueError):
    """The function in a child process raised, or the process died."""


def call_in_child(log: Path, function: Callable[..., Any], *args: Any) -> Any:
    # Forking saves importing the libraries again, but CUDA cannot be forked.
    # Nor can OpenMP's threads, for which the child would wait for ever.
    can_fork = get_device() == 'cpu' and torch.get_num_threads() == 1
    context: Any = multiprocessing.get_context('spawn')
    if sys.platform == 'linux' and can_fork:
        context = multiprocessing.get_context('forkserver')
        context.set_forkserver_preload(
            ['mmdicattn.cls', 'mmdicattn.seg', __name__]
        )
    log.parent.mkdir(parents=True, exist_ok=True)
    receiver, sender = context.Pipe(duplex=False)
    child = context.Process(
        target=_child_main, args=(sender, log, function, args)
    )
    child.start()
    try:
        # The child cannot block, as the pipe's buffer holds its small result.
        child.join()
    finally:
        child.terminate()
    cause, result = f'The process ended with code {child.exitcode}.', None
    if receiver.poll():
        cause, result = receiver.recv()
    if cause:
        raise ChildFailed(f'{cause}\nThe log is {log}')
    return result


def _child_main(
    sender: Connection,
    log: Path,
    function: Callable[..., Any],
    args: tuple[Any, ...],
) -> None:
    with log.open('a') as file:
        for stream in 1, 2:
            os.dup2(file.fileno(), stream)
    try:
        sender.send((None, function(*args)))
    except SystemExit as error:
        sender.send((str(error), None))
    except Exception as error:
        traceback.print_exc()
        sender.send(((explain(error) or repr(error))[:2000], None))


def execute(run: Run, probe: Probe, commit: str | None) -> None:
    """Train and test a run, write its record, and delete old checkpoints."""
    # Another command on the same folder may be doing the same run.
    with FileLock(run.folder / '.lock', fallback_to_soft=False):
        if run.record_path.exists():
            return
        result = _train_and_test(run)
        write_records(run.record_path, [_record(run, probe, commit, result)])
        last = None if run.is_search_only else _last_checkpoint(run)
        for checkpoint in run.folder.glob('*.pth'):
            if checkpoint.name != last and _SAVED.fullmatch(checkpoint.name):
                checkpoint.unlink()


def _last_checkpoint(run: Run) -> str:
    count, unit = run.length
    return f'{unit.removesuffix("s")}_{count}.pth'


def _train_and_test(run: Run) -> dict[str, float]:
    settings, folder = run.recipe.settings, run.folder.absolute()
    checkpoint = folder / _last_checkpoint(run)
    nproc = settings.nproc if settings.nproc > 1 else None
    shared: dict[str, Any] = dict(work_dir=folder, nproc=nproc)
    writer = Writer('reproduce', [])
    config = writer.default_file(folder / 'run.py')
    with writer.file(config) as path:
        path.write_text(config_text(run.config()), 'utf-8')

    # This file names the latest complete checkpoint. Only the file name is
    # used, as the folder may have moved.
    pointer = folder / 'last_checkpoint'
    name = pointer.read_text().rpartition('/')[2] if pointer.exists() else ''
    latest = folder / name
    if latest != checkpoint or not checkpoint.exists():
        resume = latest if latest.is_file() else None
        train(config, resume=resume, amp=settings.amp, **shared)
    scores = test(config, checkpoint, **shared)
    return {key: float(value) for key, value in scores.items()}


def _record(
    run: Run, probe: Probe, commit: str | None, result: dict[str, float]
) -> Record:
    recipe = run.recipe
    row, settings, (count, unit) = recipe.row, recipe.settings, run.length
    train_images, scored_images = probe.images(run)
    return Record(
        row=row.name,
        schedule=settings.schedule,
        stage=run.stage,
        lr=run.lr,
        seed=run.seed,
        config=f'configs/{row.config}.py',
        row_options=dict(row.options),
        **recipe.flags,
        fingerprint=fingerprint(recipe),
        length=f'{count:,} {"iterations" if unit == "iters" else unit}',
        parameters=probe.parameters,
        data=row.data.name,
        data_note=settings.data_note,
        train_images=train_images,
        scored_images=scored_images,
        hardware=hardware(get_device()),
        processes=settings.nproc,
        commit=commit,
        versions=dict(mmdicattn=__version__, torch=str(torch.__version__)),
        date=date.today().isoformat(),
        result={
            key: round(value, 4)
            for key, value in result.items()
            if not key.endswith('time')
        },
    )


def git_commit() -> str | None:
    """Name the package's commit, if it runs from a clone."""
    root = Path(__file__).parents[3]
    if not (root / '.git').exists():
        return None
    command = ['git', 'describe', '--always', '--dirty', '--exclude=*']
    try:
        return subprocess.check_output(command, cwd=root, text=True).strip()
    except (OSError, subprocess.CalledProcessError):
        return None
