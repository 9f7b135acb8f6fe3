"""Decoded files, kept on disk so that a crop reads only its own rows."""

import hashlib
import os
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .atomic import atomic_outputs, disk_usage

MIN_PIXELS = 2**20  # A smaller file is quick to decode again.
_SPARE_BYTES = 10 * 2**30  # It leaves this much free, or a tenth of the disk.
_VERSION = 1  # Raise it whenever a file would decode to other values.


def cache_path(kind: str, key: str) -> Path:
    home = os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')
    name = hashlib.sha256(os.fsencode(key)).hexdigest()[:16]
    return Path(home, 'mmdicattn', f'{kind}-{name}')


def mapped(
    path: Path,
    settings: object,
    decode: Callable[[], Sequence[Any]],
    count: int = 1,
) -> Sequence[np.ndarray]:
    """Return ``decode``'s arrays as memory maps, and call it only once.

    On a disk that is nearly full, call it each time.
    """
    stat = path.stat()
    key = _VERSION, path.absolute(), stat.st_size, stat.st_mtime_ns, settings
    stem = cache_path('pixels', repr(key))
    paths = [Path(f'{stem}-{index}.npy') for index in range(count)]
    if not all(map(Path.exists, paths)):
        arrays = decode()
        disk = disk_usage(stem.parent)
        if disk.free - arrays[0].nbytes < min(disk.total / 10, _SPARE_BYTES):
            warnings.warn(
                f'The disk of {stem.parent} is nearly full, so large images '
                'are decoded again for every crop. Set XDG_CACHE_HOME to '
                'another disk, or save them as tiled TIFFs.',
                stacklevel=1,
            )
            return arrays
        with atomic_outputs(stem.parent) as scratch:
            for target, array in zip(paths, arrays, strict=True):
                np.save(scratch / target.name, array)
    return [np.load(x, mmap_mode='r') for x in paths]
