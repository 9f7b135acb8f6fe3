"""Decoded files, kept on disk so that a crop reads only its own rows."""

import hashlib
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from .atomic import atomic_outputs, require_space

MIN_PIXELS = 2**20  # A smaller file is quick to decode again.
_VERSION = 1  # Raise it whenever a file would decode to other values.


def cache_path(kind: str, key: str) -> Path:
    home = os.environ.get('XDG_CACHE_HOME') or os.path.expanduser('~/.cache')
    name = hashlib.sha256(os.fsencode(key)).hexdigest()[:16]
    return Path(home, 'mmdicattn', f'{kind}-{name}')


def mapped(
    path: Path, settings: object, decode: Callable[[], Sequence[np.ndarray]]
) -> list[np.ndarray]:
    """Return ``decode()`` as memory maps, and call it only the first time."""
    stat = path.stat()
    key = _VERSION, path.absolute(), stat.st_size, stat.st_mtime_ns, settings
    stem = cache_path('pixels', repr(key))
    # The first array moves into place last, so it vouches for the others.
    last = stem.with_suffix('.npy')
    if not last.exists():
        first, *others = decode()
        require_space(
            stem.parent,
            first.nbytes,
            f'{path} once decoded',
            'Set XDG_CACHE_HOME to another disk, or save it as a tiled TIFF',
        )
        with atomic_outputs(stem.parent) as scratch:
            for index, array in enumerate(others):
                np.save(scratch / f'{stem.name}-{index}.npy', array)
            np.save(scratch / last.name, first)
    paths = [last, *sorted(stem.parent.glob(f'{stem.name}-*.npy'))]
    return [np.load(x, mmap_mode='r') for x in paths]
