"""Reading many cloud files, with a cache on disk where that is slow."""

import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from mmengine.dist import is_main_process
from rich.console import Console
from rich.progress import track

from mmdicattn.io.cache import Entry
from mmdicattn.io.clouds import read_cloud
from mmdicattn.io.problems import BadData, raise_problems

_READER_VERSION = 2  # Raise it whenever read_cloud gives other points.
_SECONDS_WORTH_CACHING = 10


def read_clouds(paths: Sequence[Path], max_points: int) -> list[np.ndarray]:
    if not all(map(Path.exists, paths)):
        return _read_each(paths, max_points)  # It names the missing ones.
    entry = Entry(paths, (_READER_VERSION, max_points), count=2)
    if found := entry.load():
        points, ends = map(np.array, found)
        return np.split(points, ends[:-1])
    start = time.monotonic()
    clouds = _read_each(paths, max_points)
    if time.monotonic() - start >= _SECONDS_WORTH_CACHING:
        entry.store([np.concatenate(clouds), np.cumsum([*map(len, clouds)])])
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
