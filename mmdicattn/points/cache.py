"""Reading many cloud files, with a cache on disk where that is slow."""

import json
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from mmengine.dist import is_main_process
from rich.console import Console
from rich.progress import track

from mmdicattn.io.atomic import atomic_outputs
from mmdicattn.io.cache import cache_path
from mmdicattn.io.clouds import read_cloud
from mmdicattn.io.problems import BadData, raise_problems

_READER_VERSION = 2  # Raise it whenever read_cloud gives other points.
_SECONDS_WORTH_CACHING = 10


def read_clouds(paths: Sequence[Path], max_points: int) -> list[np.ndarray]:
    cache = _cache_file(paths, max_points)
    absent_or_damaged = BadZipFile, EOFError, KeyError, OSError, ValueError
    with (
        suppress(*absent_or_damaged),
        cache.open('rb') as file,
        np.load(file) as arrays,
    ):
        return np.split(arrays['points'], arrays['ends'][:-1])
    start = time.monotonic()
    clouds = _read_each(paths, max_points)
    if time.monotonic() - start >= _SECONDS_WORTH_CACHING:
        _write_cache(clouds, cache)
    return clouds


def _read_each(paths: Sequence[Path], max_points: int) -> list[np.ndarray]:
    clouds, problems = [], []
    bar = Console(stderr=True, quiet=not is_main_process())
    for path in track(paths, 'Reading clouds', console=bar, transient=True):
        try:
            clouds.append(read_cloud(path, max_points))
        except (BadData, FileNotFoundError) as error:
            problems.append(str(error))
    heading = f'Repair or remove {len(problems)} of {len(paths)} clouds:'
    raise_problems(problems, heading)
    return clouds


def _cache_file(paths: Sequence[Path], max_points: int) -> Path:
    stats = [(path.absolute(), path.stat()) for path in paths if path.exists()]
    files = [(str(path), x.st_size, x.st_mtime_ns) for path, x in stats]
    key = json.dumps([_READER_VERSION, max_points, len(paths), files])
    return cache_path('clouds', key).with_suffix('.npz')


def _write_cache(clouds: list[np.ndarray], path: Path) -> None:
    """A full or read-only disk only costs the next run its time."""
    ends = np.cumsum([len(cloud) for cloud in clouds])
    # atomic_outputs raises ValueError if a file is in the folder's place.
    with suppress(OSError, ValueError), atomic_outputs(path.parent) as scratch:
        np.savez(scratch / path.name, points=np.concatenate(clouds), ends=ends)
