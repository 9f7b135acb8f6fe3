"""Reporting what a model cost to train, and what it costs to run."""

import time
from statistics import mean
from typing import Any

import torch
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdicattn.registry import HOOKS

from .helpers import checkpointed_model


@HOOKS.register_module()
class TimingHook(Hook):
    """Add ``train_seconds`` and ``inference_ms`` to the scores of a test.

    The first covers the training steps with their data loading, and is kept in
    checkpoints. The second is the model's mean time for one test batch, from
    normalised images to predictions. On a CPU both are this process's CPU
    time, summed over its threads, so that other jobs hardly change them. On a
    GPU they are elapsed time.
    """

    priority = 'ABOVE_NORMAL'  # It must run before CheckpointHook.

    def __init__(self) -> None:
        self._train_seconds = self._start = 0.0
        self._batch_seconds: list[float] = []

    def before_run(self, runner: Runner) -> None:
        on_cpu = next(runner.model.parameters()).is_cpu
        self._clock = time.process_time if on_cpu else time.perf_counter

    def after_load_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        meta = checkpoint.get('meta') or {}
        self._train_seconds = meta.get('train_seconds', 0.0)

    def before_train_epoch(self, runner: Runner) -> None:
        if runner.iter == 0:  # Fine-tuning does not inherit the time.
            self._train_seconds = 0.0
        self._start = self._clock()

    def after_val(self, runner: Runner) -> None:
        self._start = self._clock()

    def after_train_iter(self, runner: Runner, **_: Any) -> None:
        start, self._start = self._start, self._clock()
        self._train_seconds += self._start - start

    def before_save_checkpoint(
        self, runner: Runner, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint['meta']['train_seconds'] = self._train_seconds

    def before_test_epoch(self, runner: Runner) -> None:
        def start(*_: Any) -> None:
            self._start = self._synchronized_time()

        def stop(*_: Any) -> None:
            self._batch_seconds.append(self._synchronized_time() - self._start)

        model, self._batch_seconds = checkpointed_model(runner), []
        self._handles = [
            model.register_forward_pre_hook(start),
            model.register_forward_hook(stop),
        ]

    def after_test_epoch(self, runner: Runner, metrics: Any = None) -> None:
        for handle in self._handles:
            handle.remove()
        metrics['inference_ms'] = 1e3 * mean(self._batch_seconds)
        if self._train_seconds:
            metrics['train_seconds'] = self._train_seconds

    def _synchronized_time(self) -> float:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        return self._clock()
