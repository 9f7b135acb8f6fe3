"""Give a stock training loop a loader that knows where the run stands.

The loops have no way to take one. This can go when they save and restore
their loader's state.
"""

from collections.abc import Iterator
from itertools import chain, repeat
from typing import Any

from mmengine.dataset import InfiniteSampler


class _Resumed:
    """Batches that start at the right step, whatever the loop skips."""

    def __init__(self, batches: Iterator[Any], discarded: int) -> None:
        self._items = chain(repeat(None, discarded), batches)

    def __next__(self) -> Any:
        return next(self._items)

    def skip_iter(self, count: int) -> None:
        """The fork asks for this, where mmengine discards items."""


def feed(loop: Any, batches: Iterator[Any]) -> None:
    """Replace an iteration-based loop's batches with a lazy iterator."""
    skips = hasattr(loop.dataloader_iterator, 'skip_iter')
    loop.dataloader_iterator = _Resumed(batches, 0 if skips else loop.iter)
    loop.dataloader._iterator = None  # Its workers have already started.


def rewind(sampler: Any) -> None:
    if isinstance(sampler, InfiniteSampler):
        sampler.indices = sampler._indices_of_rank()


def count_from_loader(loop: Any) -> None:
    """An epoch that is resumed halfway would count its batches from 0."""
    run_iter = loop.run_iter
    loop.run_iter = lambda _, batch: run_iter(
        loop.dataloader.batches_done, batch
    )
