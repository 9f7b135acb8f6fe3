"""Making a resumed run the same as one that never stopped."""

import random
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count, islice
from typing import Any

import numpy as np
import torch
from mmengine.hooks import Hook
from mmengine.runner import EpochBasedTrainLoop, IterBasedTrainLoop, Runner
from torch.utils.data import DataLoader, Dataset, IterableDataset

from mmdicattn.compat.loaders import count_from_loader, feed, rewind
from mmdicattn.registry import HOOKS

# The model and the data pipeline get different seeds in each step.
_MODEL, _DATA = 1, 2
Step = tuple[int, list[Any]]  # A step's number, and its sample indices.


@HOOKS.register_module()
class ExactResumeHook(Hook):
    """Draw each step's random numbers from the seed and the step's number.

    That covers the augmentations, in any number of workers, and the model's
    dropout and drop path, which differ between the processes. A resumed run
    skips the batches that are done without reading them, also in the middle
    of an epoch.
    """

    priority = 'HIGHEST'

    def __init__(self) -> None:
        self._epoch_loader: _SeekableLoader | None = None
        self._batches_done = 0
        self._seeds_by_rank = True

    def before_run(self, runner: Runner) -> None:
        self._seed_at_start = runner.seed

    def after_load_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        if runner._resume:
            meta = checkpoint.get('meta', {})
            self._batches_done = meta.get('batches_done', 0)
            # In a run begun in format 0 or 1, all ranks share one seed.
            self._seeds_by_rank = meta.get('seeds_by_rank', False)

    def before_train(self, runner: Runner) -> None:
        loop = runner.train_loop
        if not _is_seekable(loop.dataloader):
            return
        sampler: Any = getattr(loop.dataloader.batch_sampler, 'sampler', None)
        # Resuming has restored the run's seed, but not its sampler's.
        if getattr(sampler, 'seed', None) == self._seed_at_start:
            sampler.seed = runner.seed
        loader = _SeekableLoader(loop, (_DATA, runner.seed, runner.rank))
        if isinstance(loop, IterBasedTrainLoop):
            rewind(sampler)
            feed(loop, loader.endless())
        elif isinstance(loop, EpochBasedTrainLoop):
            loader.batches_done = self._batches_done
            loop.dataloader = self._epoch_loader = loader
            count_from_loader(loop)

    def before_train_iter(self, runner: Runner, **_: Any) -> None:
        # A trailing 0 changes no seed, so rank 0 keeps the shared one.
        rank = runner.rank if self._seeds_by_rank else 0
        seed = reseed(_MODEL, runner.seed, runner.iter, rank)
        if torch.cuda.is_initialized():
            torch.cuda.manual_seed(seed)

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        if self._epoch_loader is not None:
            self._epoch_loader.batches_done += 1

    def after_train_epoch(self, runner: Runner) -> None:
        if self._epoch_loader is not None:
            self._epoch_loader.batches_done = 0

    def before_save_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint['meta']['seeds_by_rank'] = self._seeds_by_rank
        if self._epoch_loader is not None:
            done = self._epoch_loader.batches_done
            checkpoint['meta']['batches_done'] = done


def _is_seekable(loader: Any) -> bool:
    return (
        type(loader) is DataLoader
        and loader.batch_sampler is not None
        and not isinstance(loader.dataset, IterableDataset)
    )


def reseed(*key: int) -> int:
    """Seed Python, NumPy and torch on the CPU, and return the seed."""
    seed = int(np.random.SeedSequence(key).generate_state(1)[0])
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    return seed


class _SeededBatches(Dataset):
    """Loads a step's batch, with a seed that depends on the step alone."""

    def __init__(self, loader: Any, key: tuple[int, ...]) -> None:
        self._dataset, self._collate = loader.dataset, loader.collate_fn
        self._key = key

    def __getitem__(self, step: Step) -> Any:
        reseed(*self._key, step[0])
        return self._collate([self._dataset[index] for index in step[1]])


class _StepSampler:
    """A sampler whose steps can change without restarting the workers."""

    steps: Iterator[Step]

    def __iter__(self) -> Iterator[Step]:
        return self.steps


def _identity(batch: Any) -> Any:
    return batch


class _SeekableLoader:
    """Replaces a loop's dataloader, and starts at the loop's step."""

    def __init__(self, loop: Any, key: tuple[int, ...]) -> None:
        self._loader, self._loop, self._key = loop.dataloader, loop, key
        self._step_sampler = _StepSampler()
        self.batches_done = 0  # In this epoch.

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        return self._load(islice(self.batch_sampler, self.batches_done, None))

    def endless(self) -> Iterator[Any]:
        return self._load(islice(self._epochs(), self._loop.iter, None))

    def _epochs(self) -> Iterator[list[Any]]:
        if not len(self._loader):
            raise ValueError(
                'The training samples do not fill one batch in each process. '
                'Lower train_dataloader.batch_size.'
            )
        sampler: Any = getattr(self.batch_sampler, 'sampler', None)
        for epoch in count():
            if hasattr(sampler, 'set_epoch'):
                sampler.set_epoch(epoch)
            yield from self.batch_sampler

    def _load(self, indices: Iterable[list[Any]]) -> Iterator[Any]:
        self._step_sampler.steps = enumerate(indices, self._loop.iter)
        yield from self._batch_loader

    @cached_property
    def _batch_loader(self) -> DataLoader:
        """Build the loader late, as hooks may still change its settings."""
        settings = (
            'multiprocessing_context num_workers persistent_workers '
            'pin_memory prefetch_factor timeout worker_init_fn'
        )
        return DataLoader(
            _SeededBatches(self, self._key),
            batch_size=None,
            sampler=self._step_sampler,
            collate_fn=_identity,
            **{name: getattr(self, name) for name in settings.split()},
        )
