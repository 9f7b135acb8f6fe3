"""Working on two images or tiles at a time, each with half of the threads.

Decoding, encoding and Python's own work use one core. With a second job, the
other cores or the GPU are busy meanwhile.
"""

import warnings
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

import torch

Item = TypeVar('Item')
Result = TypeVar('Result')
_WORKERS = 2


@contextmanager
def mapped(
    function: Callable[[Item], Result], items: Sequence[Item], is_safe: bool
) -> Iterator[Iterator[Result]]:
    """Yield the results in order. If threads are not safe, it uses none."""
    threads = torch.get_num_threads()
    if not is_safe or min(threads, len(items)) < _WORKERS:
        yield map(function, items)
        return

    def results() -> Iterator[Result]:
        jobs: deque[Future[Result]] = deque()
        for item in items:
            jobs.append(pool.submit(function, item))
            if len(jobs) > 2 * _WORKERS:
                yield jobs.popleft().result()
        while jobs:
            yield jobs.popleft().result()

    torch.set_num_threads(threads // _WORKERS)
    pool = ThreadPoolExecutor(_WORKERS)
    # The readers set filters too, and two threads restore each other's.
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', module='rasterio')
        try:
            yield results()
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)
