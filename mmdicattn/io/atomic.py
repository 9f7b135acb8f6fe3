"""Atomic writes: output files appear complete, or not at all."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any


@contextmanager
def atomic_outputs(folder: Path, overwrite: bool = True) -> Iterator[Path]:
    """Yield a scratch folder, whose files move to ``folder`` on success.

    Entering it first shows at once whether ``folder`` can be written.
    """
    folder = folder.absolute()
    nearest = _nearest_existing(folder)
    if not nearest.is_dir():
        raise ValueError(f'Cannot write to {folder}: {nearest} is a file.')
    # The scratch folder is on the same disk, so that each move is atomic.
    with tempfile.TemporaryDirectory(prefix='.partial-', dir=nearest) as name:
        yield Path(name)
        paths = sorted(Path(name).iterdir())
        if not overwrite and any((folder / x.name).exists() for x in paths):
            aside = Path(tempfile.mkdtemp(prefix='spared-', dir=folder))
            for path in paths:
                path.replace(aside / path.name)
            raise ValueError(
                f'Something else has written to {folder} meanwhile. The new '
                f'files are in {aside}: move them there to use them.'
            )
        folder.mkdir(parents=True, exist_ok=True)
        for path in paths:
            path.replace(folder / path.name)


@contextmanager
def atomic_file(path: Path) -> Iterator[Path]:
    """Yield a hidden name to write under, which becomes ``path`` on success.

    It is the same each time, so a rerun replaces what a killed job has left.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f'.{path.name}.partial')
    partial.unlink(missing_ok=True)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def disk_usage(folder: Path) -> Any:
    """As ``shutil.disk_usage``, for a folder that may not exist yet."""
    return shutil.disk_usage(_nearest_existing(folder.absolute()))


def _nearest_existing(folder: Path) -> Path:
    return next(path for path in (folder, *folder.parents) if path.exists())
