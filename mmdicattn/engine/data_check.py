"""Checking a few samples before training, and every batch's labels."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from mmengine.dataset import BaseDataset
from mmengine.hooks import Hook
from mmengine.model import BaseTTAModel
from mmengine.runner import Runner

from mmdicattn.io.dataset_checker import DatasetChecker, topk_problems
from mmdicattn.io.problems import (
    BadData,
    abbreviate,
    catch_bad_data,
    raise_problems,
)
from mmdicattn.registry import HOOKS

from .helpers import name_of, samples_of, unwrap_model

_MAX_CHUNKS = 8  # All of a photo, and the start of a larger image.


@HOOKS.register_module()
class DataCheckHook(Hook):
    """Read some samples before training, and watch the labels of all.

    Args:
        num_samples: Those to read of each training and validation set, evenly
            spread. Defaults to 32.
    """

    def __init__(self, num_samples: int = 32) -> None:
        if type(num_samples) is not int or num_samples < 0:
            raise ValueError(
                f'num_samples must be 0 or more, got {num_samples!r}.'
            )
        self.num_samples = num_samples

    def before_train(self, runner: Runner) -> None:
        head = _head(runner)
        ignore_index = getattr(head, 'ignore_index', 255)
        problems: list[str] = []
        for loop in filter(None, [runner.train_loop, runner.val_loop]):
            for dataset in _inner_datasets(loop.dataloader.dataset):
                checker = DatasetChecker(dataset, ignore_index, _MAX_CHUNKS)
                size, warnings = len(dataset), []
                count = min(self.num_samples, size)
                for index in np.linspace(0, size - 1, count):
                    with catch_bad_data(problems.append):
                        warnings += checker.read(int(index)).warnings
                for text in *warnings[:3], *checker.dataset_warnings():
                    runner.logger.warning(
                        f'{text} See `mmdicattn check-data`.'
                    )
        evaluator = getattr(runner.val_loop, 'evaluator', None)
        metrics = map(vars, getattr(evaluator, 'metrics', []))
        num_classes = getattr(head, 'num_classes', 0) or 0
        problems += topk_problems(metrics, num_classes)
        raise_problems(problems)

    def before_train_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None
    ) -> None:
        _check_labels(_head(runner), data_batch, is_training=True)

    def before_val_iter(
        self, runner: Runner, batch_idx: int, data_batch: Any = None
    ) -> None:
        _check_labels(_head(runner), data_batch, is_training=False)

    before_test_iter = before_val_iter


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


def _check_labels(head: Any, batch: Any, is_training: bool) -> None:
    """Check on the CPU, since a GPU would fail later and name no file."""
    if not (count := getattr(head, 'num_classes', None)):
        return
    ignored = getattr(head, 'ignore_index', None)
    for sample in samples_of(batch):
        if 'gt_sem_seg' in sample:
            labels, key = sample.gt_sem_seg.data, 'seg_map_path'
        elif 'gt_label' in sample and is_training:
            labels, key = sample.gt_label, 'img_path'
        else:
            continue
        # One output stands for two classes.
        wrong = (labels < 0) | (labels >= max(count, 2))
        for ignore_index in ignored, None if is_training else 255:
            if ignore_index is not None:
                wrong &= labels != ignore_index
        if wrong.any():
            found = abbreviate(labels[wrong].unique().tolist())
            raise BadData(
                f'{name_of(sample, key)} gives the label {found}, and the '
                f"head's num_classes is {count}. Correct the file, or raise "
                'that. `mmdicattn check-data` lists every such file.'
            )
