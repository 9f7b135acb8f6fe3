"""Decoded files, kept on disk in a private folder of bounded size.

A file of the cache is named SOURCE-STATE-SETTINGS-INDEX.npy, by hashes, and
never changes. Its modification time is that of its last use. No lock is
needed: a process reserves its room before it counts the others' files, and a
memory map outlives the deletion of its file.
"""

import hashlib
import math
import os
import re
import shutil
import time
import warnings
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from .writer import atomic_file

MIN_PIXELS = 2**17  # A smaller file is quick to decode again.
_DEFAULT_GIB = 10
_SPARE_BYTES = 10 * 2**30  # It leaves this much free, or a tenth of the disk.
# What was used this recently is not evicted. Otherwise a data set that is
# larger than the cache would be written again in every epoch.
_IN_USE_SECONDS = 3600
_RETRY_SECONDS = 60  # Counting a full cache is slower than a small decode.
# Counting thousands of files for each new one would be slow. So for a moment,
# a process may fill its share of the room that it has found.
_RECOUNT_SECONDS, _MAX_PROCESSES = 2, 256
_HEADER_BYTES = 128  # Of a .npy file.
_VERSION = 2  # Raise it whenever a file would decode to other values.
# Ours, finished or partial. Any other file in the folder is left alone.
_NAME = re.compile(r'\.?([0-9a-f]{16})-([0-9a-f]{16})-[0-9a-f]{16}-\d+\.npy')
_EARLIER_NAME = re.compile(r'(pixels|clouds)-[0-9a-f]{16}[-.]|\.partial-')

# For each folder, the time until which a size is known not to fit.
_refused: dict[Path, tuple[float, int]] = {}
# For each folder, until when so many bytes may be written without a count.
_allowances: dict[Path, tuple[float, float]] = {}
# The last image and mask that found no room, as their tiles come in a row.
_unstored: deque[tuple[Path, Sequence[Any]]] = deque(maxlen=2)


class Entry:
    """Where ``count`` arrays from these files and settings are kept."""

    def __init__(
        self, sources: Sequence[Path], settings: object, count: int
    ) -> None:
        stats = (path.stat() for path in sources)
        parts = (
            [path.absolute() for path in sources],
            [
                _VERSION,
                *((x.st_size, x.st_mtime_ns, x.st_ctime_ns) for x in stats),
            ],
            settings,
        )
        self._source, self._state, own = (
            hashlib.sha256(ascii(part).encode()).hexdigest()[:16]
            for part in parts
        )
        home = os.environ.get('XDG_CACHE_HOME') or '~/.cache'
        self.folder = Path(os.path.expanduser(home), 'mmdicattn').absolute()
        stem = f'{self._source}-{self._state}-{own}'
        self.paths = [self.folder / f'{stem}-{i}.npy' for i in range(count)]
        self._limit = _limit()
        _tidy(self.folder, self._limit)

    def load(self) -> list[np.ndarray] | None:
        """Return read-only memory maps, or None if any is absent or cut."""
        try:
            arrays = [np.load(path, mmap_mode='r') for path in self.paths]
        except (EOFError, OSError, ValueError):
            return None
        with suppress(OSError):
            for path in self.paths:
                os.utime(path)
        return arrays

    def store(self, arrays: Sequence[Any]) -> bool:
        """Return whether there was room, on a disk that can be written."""
        arrays = [np.asarray(array) for array in arrays]
        sizes = [_HEADER_BYTES + array.nbytes for array in arrays]
        until, too_large = _refused.get(self.folder, (0, 0))
        is_full = time.monotonic() < until and sum(sizes) >= too_large
        if is_full or sum(sizes) > self._limit:
            return False
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self.folder.chmod(0o700)
            for index, path in enumerate(self.paths):
                with atomic_file(path) as partial, partial.open('wb') as file:
                    partial.chmod(0o600)
                    file.truncate(size := sum(sizes[index:]))  # Reserve it.
                    self._make_room(size)
                    np.save(file, arrays[index])
                    file.truncate()
            return True
        _refused[self.folder] = time.monotonic() + _RETRY_SECONDS, sum(sizes)
        return False

    def _make_room(self, reserved: int) -> None:
        for name in filter(_NAME.match, os.listdir(self.folder)):
            source, state = name.lstrip('.').split('-')[:2]
            if source == self._source and state != self._state:
                (self.folder / name).unlink(missing_ok=True)
        until, allowed = _allowances.pop(self.folder, (0, 0))
        if time.monotonic() < until and reserved <= allowed:
            _allowances[self.folder] = until, allowed - reserved
            return
        files = _list_files(self.folder)
        disk = shutil.disk_usage(self.folder)
        excess = max(
            sum(x.st_size for x in files.values()) - self._limit,
            reserved + min(disk.total / 10, _SPARE_BYTES) - disk.free,
        )
        latest = time.time() - _IN_USE_SECONDS
        idle = {path: x for path, x in files.items() if x.st_mtime < latest}
        if sum(x.st_size for x in idle.values()) < excess:
            raise OSError('The cache is full.')
        _evict(idle, excess)
        until = time.monotonic() + _RECOUNT_SECONDS
        _allowances[self.folder] = until, -excess / _MAX_PROCESSES


def mapped(
    path: Path, settings: object, decode: Callable[[], np.ndarray]
) -> np.ndarray:
    """Return ``decode``'s array, read-only, and call it once if that fits."""
    entry = Entry([path], settings, 1)
    if found := entry.load() or dict(_unstored).get(entry.paths[0]):
        return found[0]
    array = decode()
    array.flags.writeable = False
    if entry.store([array]):
        return (entry.load() or [array])[0]
    warnings.warn(
        f'The cache in {entry.folder} is full, or its disk is nearly full or '
        'read-only, so some images are decoded again each time. Free some '
        'space, raise MMDICATTN_CACHE_GIB, or set XDG_CACHE_HOME to another '
        'disk.',
        stacklevel=1,
    )
    _unstored.append((entry.paths[0], [array]))
    return array


def _limit() -> float:
    text = os.environ.get('MMDICATTN_CACHE_GIB') or _DEFAULT_GIB
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text) * 2**30
    raise ValueError(
        f'MMDICATTN_CACHE_GIB must be a number from 0 up, got {text!r}.'
    )


@cache
def _tidy(folder: Path, limit: float) -> None:
    """Remove what earlier releases left, and keep to a lowered limit."""
    with suppress(OSError):
        folder.chmod(0o700)
        for path in folder.iterdir():
            if _EARLIER_NAME.match(path.name) and path.is_dir():
                shutil.rmtree(path, ignore_errors=True)
            elif _EARLIER_NAME.match(path.name):
                path.unlink(missing_ok=True)
        files = _list_files(folder)
        done = {path: x for path, x in files.items() if path.suffix == '.npy'}
        _evict(done, sum(x.st_size for x in done.values()) - limit)


def _list_files(folder: Path) -> dict[Path, os.stat_result]:
    files, seen = {}, set[str]()
    # Look again for the partial files that others have renamed meanwhile.
    while names := set(os.listdir(folder)) - seen:
        seen |= names
        for name in filter(_NAME.match, names):
            with suppress(FileNotFoundError):
                files[folder / name] = (folder / name).stat()
    return files


def _evict(files: dict[Path, os.stat_result], excess: float) -> None:
    """Free that many bytes, from the least recently used files."""
    for path in sorted(files, key=lambda path: files[path].st_mtime):
        if excess <= 0:
            return
        path.unlink(missing_ok=True)
        excess -= files[path].st_size
