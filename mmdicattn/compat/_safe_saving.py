"""Keep the last and the best checkpoint whole, whenever a run is killed.

mmengine deletes the old file first, and then writes the new one in place.
Here the new one gets its name once it is on the disk, and the old one goes
after that. This can go when mmengine does the same.
"""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmengine.hooks import CheckpointHook
from mmengine.runner import runner as runner_module

from ._wrap import wrap


def _save(
    original: Callable[..., None], checkpoint: Any, name: str, **backend: Any
) -> None:
    if '://' in str(name) or any(backend.values()):
        return original(checkpoint, name, **backend)
    path = Path(name)
    partial = path.with_name(f'.{path.name}.partial')
    try:
        original(checkpoint, str(partial))
        _flush(partial)
        partial.replace(path)
    except OSError as error:
        cause = f'{error.strerror}. Earlier checkpoints are kept. Not saved'
        raise OSError(error.errno, cause, str(path)) from error
    finally:
        partial.unlink(missing_ok=True)
    with suppress(OSError):  # Not every file system can flush a folder.
        _flush(path.parent)


def _flush(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class _Postponing:
    """A file backend that only notes what it is asked to remove."""

    def __init__(self, backend: Any) -> None:
        self._backend = backend
        self.outdated: set[str] = set()

    def remove(self, path: str) -> None:
        self.outdated.add(path)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._backend, name)


def _remove_afterwards(
    original: Callable[..., None], hook: Any, *args: Any, **kwargs: Any
) -> None:
    backend = getattr(hook, 'file_backend', None)
    if backend is None or isinstance(backend, _Postponing):
        return original(hook, *args, **kwargs)
    hook.file_backend = postponing = _Postponing(backend)
    try:
        original(hook, *args, **kwargs)
    finally:
        hook.file_backend = backend
    # A run that went back to an earlier step writes some names again.
    current = {
        hook.last_ckpt,
        getattr(hook, 'best_ckpt_path', None),
        *getattr(hook, 'best_ckpt_path_dict', {}).values(),
    }
    for path in postponing.outdated - current:
        backend.remove(path)


def _before_train(
    original: Callable[..., None], hook: Any, runner: Any
) -> None:
    """A copied run must replace its own best file, not the original's."""
    original(hook, runner)

    def here(path: str | None) -> str | None:
        join = hook.file_backend.join_path
        return path and join(hook.out_dir, Path(path).name)

    if hasattr(hook, 'best_ckpt_path'):
        hook.best_ckpt_path = here(hook.best_ckpt_path)
    best = getattr(hook, 'best_ckpt_path_dict', {})
    best.update({metric: here(path) for metric, path in best.items()})
    if runner.rank == 0:
        for leftover in Path(hook.out_dir).glob('.*.pth.partial'):
            leftover.unlink(missing_ok=True)


def patch() -> None:
    wrap(runner_module, 'save_checkpoint', _save)
    wrap(CheckpointHook, '_save_checkpoint_with_step', _remove_afterwards)
    wrap(CheckpointHook, '_save_best_checkpoint', _remove_afterwards)
    wrap(CheckpointHook, 'before_train', _before_train)
