"""The checks before the first step, and those of every batch's labels."""

import os
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from mmengine import dist
from mmengine.dataset import BaseDataset
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel
from mmengine.runner import Runner

from mmdicattn.io.dataset_checker import (
    DatasetChecker,
    copy_problems,
    topk_problems,
)
from mmdicattn.io.folders import list_images
from mmdicattn.io.problems import (
    BadData,
    abbreviate,
    catch_bad_data,
    raise_problems,
)
from mmdicattn.registry import HOOKS

from .checkpoint_room import check_room
from .helpers import name_of, samples_of, unwrap_model
from .shared_errors import failing_together
from .standard_sets import wrong_counts
from .trial_validation import try_validation

# The message hub's key for the labels that training has seen.
TRAINED_CLASSES = 'trained_classes'
_MAX_CHUNKS = 8  # All of a photo, and the start of a larger image.
_SECONDS_PER_SET = 15  # For the samples beyond the first few.


@HOOKS.register_module()
class DataCheckHook(Hook):
    """Find before the first step what would stop a training later.

    It reads some samples of each set. Then, for up to 15 seconds each, it
    looks for the other training files and reads the other validation files.
    It scores a few of those, and checks that the checkpoints have room.
    Afterwards it watches every batch's labels. A standard data set of the
    wrong size gets a warning at the start, and after the last scores.

    Args:
        num_samples: Those to read first of each set, evenly spread. With 0 it
            reads and scores none. Defaults to 32.
        allow_copies: Whether a folder of validation images may hold files
            that training has too. Defaults to False.
    """

    def __init__(
        self, num_samples: int = 32, allow_copies: bool = False
    ) -> None:
        if type(num_samples) is not int or num_samples < 0:
            raise ValueError(
                f'num_samples must be 0 or more, got {num_samples!r}.'
            )
        self.num_samples, self.allow_copies = num_samples, allow_copies
        self._wrong_counts = ''

    def before_train(self, runner: Runner) -> None:
        self._warn_of_counts(runner, 'train', 'val')
        if runner.iter >= runner.max_iters:
            return
        _check_equal_sizes(runner)
        with failing_together():
            self._check_data(runner)
            if runner.rank == 0:
                self._check_folders(runner)
                check_room(runner)
        if self.num_samples and runner.val_loop is not None:
            try_validation(runner, checks=[self])

    def after_train(self, runner: Runner) -> None:
        if runner.val_loop is not None:
            self.after_test(runner)

    def before_test(self, runner: Runner) -> None:
        self._warn_of_counts(runner, 'test')

    def after_test(self, runner: Runner) -> None:
        if self._wrong_counts:
            runner.logger.warning(
                f'{self._wrong_counts} So these scores do not compare with '
                'published ones.'
            )

    def before_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None
    ) -> None:
        seen = _check_labels(_head(runner), data_batch, is_training=True)
        hub = runner.message_hub
        seen.update(hub.get_info(TRAINED_CLASSES, []))
        hub.update_info(TRAINED_CLASSES, [*seen])

    def before_val_epoch(self, runner: Runner) -> None:
        hub = runner.message_hub
        parts = dist.all_gather_object(hub.get_info(TRAINED_CLASSES, []))
        if seen := set().union(*parts):
            hub.update_info(TRAINED_CLASSES, [*seen])

    def before_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None
    ) -> None:
        _check_labels(_head(runner), data_batch, is_training=False)

    before_test_iter = before_val_iter

    def _warn_of_counts(self, runner: Runner, *splits: str) -> None:
        self._wrong_counts = wrong_counts(
            dataset
            for split in splits
            if (loop := getattr(runner, f'{split}_loop'))
            and not _is_held_out(runner.cfg.get(f'{split}_dataloader'))
            for dataset in _inner_datasets(loop.dataloader.dataset)
        )
        if self._wrong_counts:
            runner.logger.warning(self._wrong_counts)

    def _check_folders(self, runner: Runner) -> None:
        """Compare the splits of our folder datasets."""
        loops = filter(None, [runner.train_loop, runner.val_loop])
        folders = [
            [
                x
                for x in _inner_datasets(loop.dataloader.dataset)
                if hasattr(x, 'exclude')
            ]
            for loop in loops
        ]
        train, val, *_ = ([*_image_paths(x)] for x in (*folders, []))
        # Only a list can miss the images that were added after it.
        for dataset in (x for x in folders[0] if x.ann_file and val):
            root = Path(dataset.data_prefix['img_path'])
            masks = dataset.data_prefix.get('seg_map_path')
            if masks and Path(masks) == root:
                continue
            paths = (
                root / x for x in list_images(root, masks and Path(masks))
            )
            if others := sorted({*map(str, paths)} - {*train, *val}):
                runner.logger.warning(
                    f'No list names {abbreviate(others, 2)}. To train on '
                    f'those, add them to {dataset.ann_file}.'
                )
        if not self.allow_copies:
            raise_problems(copy_problems(train, val))

    def _check_data(self, runner: Runner) -> None:
        head = _head(runner)
        ignore_index = getattr(head, 'ignore_index', 255)
        problems: list[str] = []
        for loop in filter(None, [runner.train_loop, runner.val_loop]):
            for dataset in _inner_datasets(loop.dataloader.dataset):
                checker = DatasetChecker(dataset, ignore_index, _MAX_CHUNKS)
                size, warnings = len(dataset), []
                count = min(self.num_samples, size)
                spread = np.linspace(0, size - 1, count, dtype=int).tolist()
                for index in spread:
                    with catch_bad_data(problems.append):
                        warnings += checker.read(index).warnings
                for text in *warnings[:3], *checker.dataset_warnings():
                    runner.logger.warning(
                        f'{text} See `mmdicattn check-data`.'
                    )
                for index in _own_files(dataset) if count else []:
                    if index not in spread and (
                        loop is runner.val_loop or _lacks_file(dataset, index)
                    ):
                        with catch_bad_data(problems.append):
                            checker.read(index)
        evaluator = getattr(runner.val_loop, 'evaluator', None)
        metrics = map(vars, getattr(evaluator, 'metrics', []))
        num_classes = getattr(head, 'num_classes', 0) or 0
        problems += topk_problems(metrics, num_classes)
        raise_problems(problems)


def _image_paths(datasets: list[BaseDataset]) -> Iterator[str]:
    for dataset in datasets:
        for index in range(len(dataset)):
            yield dataset.get_data_info(index)['img_path']


def _is_held_out(loader: Any) -> bool:
    """Whether ``reproduce`` has cut the dataset, which leaves no mark."""
    dataset = loader.get('dataset') if isinstance(loader, Mapping) else None
    return isinstance(dataset, Mapping) and 'part' in dataset


def _check_equal_sizes(runner: Runner) -> None:
    """A node with less data would leave the others waiting at its end."""
    loops = filter(None, [runner.train_loop, runner.val_loop])
    datasets = [loop.dataloader.dataset for loop in loops]
    own = [len(x) for x in datasets if isinstance(x, BaseDataset)]
    sizes = dist.all_gather_object(own)
    for rank, size in enumerate(sizes):
        if size != sizes[0]:
            raise ValueError(
                f'The data sets of process 0 have {sizes[0]} samples, and '
                f'those of process {rank} have {size}. Give every node the '
                'same data.'
            )


def _own_files(dataset: BaseDataset) -> Iterator[int]:
    """Yield this process's indices, for as long as a start may be delayed."""
    if 'img_path' not in dataset.get_data_info(0):
        return  # It is in memory already.
    rank, processes = dist.get_dist_info()
    deadline = time.monotonic() + _SECONDS_PER_SET
    for index in range(rank, len(dataset), processes):
        if time.monotonic() > deadline:
            return
        yield index


def _lacks_file(dataset: BaseDataset, index: int) -> bool:
    sample = dataset.get_data_info(index)
    names = filter(None, map(sample.get, ['img_path', 'seg_map_path']))
    return not all(map(os.path.exists, names))


def _inner_datasets(dataset: Any) -> Iterator[BaseDataset]:
    """Yield the datasets inside wrappers such as ConcatDataset."""
    inner = getattr(dataset, 'datasets', None)
    if inner is None and hasattr(dataset, 'dataset'):
        inner = [dataset.dataset]
    for child in inner or []:
        yield from _inner_datasets(child)
    if inner is None and isinstance(dataset, BaseDataset):
        yield dataset


def _head(runner: Runner) -> Any:
    model = unwrap_model(runner)
    model = model.module if isinstance(model, BaseTTAModel) else model
    return getattr(model, 'decode_head', getattr(model, 'head', None))


def _check_labels(head: Any, batch: Any, is_training: bool) -> set[int]:
    """Return the batch's labels, after checking them on the CPU.

    A GPU would fail later, and name no file.
    """
    seen: set[int] = set()
    if not (count := getattr(head, 'num_classes', None)):
        return seen
    ignored = getattr(head, 'ignore_index', None)
    for sample in samples_of(batch):
        if 'gt_sem_seg' in sample:
            labels, key = sample.gt_sem_seg.data, 'seg_map_path'
        elif 'gt_label' in sample and is_training:
            labels, key = sample.gt_label, 'img_path'
        else:
            continue
        # A map has long runs, which are quicker to find than to sort.
        found = set(labels.flatten().unique_consecutive().unique().tolist())
        found -= {ignored, None if is_training else 255}
        seen |= found
        # One output stands for two classes.
        if wrong := sorted(x for x in found if not 0 <= x < max(count, 2)):
            raise BadData(
                f'{name_of(sample, key)} gives the label {abbreviate(wrong)}, '
                f"and the head's num_classes is {count}. Correct the file, "
                'or raise that. `mmdicattn check-data` lists every such file.'
            )
    return seen
