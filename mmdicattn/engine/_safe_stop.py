"""Saving before a scheduler or a cloud takes the machine away."""

import multiprocessing
import os
import signal
import threading
import traceback
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import CheckpointHook, EMAHook, Hook
from mmengine.runner import Runner

from ..compat._latest import POINTER
from ..registry import HOOKS

_NAME = 'interrupted.pth'


@HOOKS.register_module()
class SafeStopHook(Hook):
    """On SIGTERM, finish the step, save ``interrupted.pth``, and exit.

    The signal may reach any of the processes. The exit code is 143, as for
    a process that it kills, so that no script takes the run for finished.
    """

    priority = 'HIGHEST'

    def __init__(self) -> None:
        self._listens = self._asked = False

    def before_train(self, runner: Runner) -> None:
        in_main_thread = threading.current_thread() is threading.main_thread()
        self._listens = in_main_thread and isinstance(runner, Runner)
        if not self._listens:
            return
        handler = partial(self._note, runner.train_loop)
        self._former = signal.signal(signal.SIGTERM, handler) or signal.SIG_DFL
        for loop in filter(None, [runner.train_loop, runner.val_loop]):
            start = getattr(loop.dataloader, 'worker_init_fn', None)
            loop.dataloader.worker_init_fn = partial(_shield, start)

    def after_train(self, runner: Runner | None = None) -> None:
        if self._listens:
            signal.signal(signal.SIGTERM, self._former)
        self._listens = self._asked = False

    def before_train_iter(self, runner: Runner, **_: Any) -> None:
        # Gradients that are still accumulating would be lost.
        every = getattr(runner.optim_wrapper, '_accumulative_counts', 1)
        if runner.iter % every == 0 and self._is_asked():
            self._stop(runner)

    def before_val_iter(self, runner: Runner, **_: Any) -> None:
        # To agree, all processes need the same number of batches.
        even = getattr(runner.val_dataloader.sampler, 'round_up', False)
        if (even or runner.world_size == 1) and self._is_asked():
            for hook in runner.hooks:
                if isinstance(hook, EMAHook):
                    hook.after_val_epoch(runner)  # It swaps the weights back.
            self._stop(runner)

    def _note(self, loop: Any, number: int, frame: FrameType | None) -> None:
        callers = (caller for caller, _ in traceback.walk_stack(frame))
        if any(caller.f_locals.get('self') is loop for caller in callers):
            self._asked = True
        else:  # An exception ended the training, and the program went on.
            self.after_train()
            signal.raise_signal(number)

    def _is_asked(self) -> bool:
        if not self._listens:
            return False
        asked = torch.tensor([int(self._asked)])
        dist.all_reduce(asked, 'max')
        return bool(asked)

    def _stop(self, runner: Runner) -> None:
        savers = [x for x in runner.hooks if isinstance(x, CheckpointHook)]
        folder = savers[0].out_dir if savers else runner.work_dir
        meta = dict(epoch=runner.epoch, iter=runner.iter)
        runner.save_checkpoint(folder, _NAME, meta=meta)
        path = os.path.join(folder, _NAME)
        if dist.is_main_process():
            Path(runner.work_dir, POINTER).write_text(path)
        runner.logger.warning(
            f'SIGTERM: saved step {runner.iter} as {path}. Go on with '
            '--resume.'
        )
        dist.barrier()  # A launcher kills the rest once one has left.
        raise SystemExit(128 + signal.SIGTERM)


def _shield(start: Callable[[int], None] | None, worker: int) -> None:
    """Slurm signals the workers too, and their death would end the step."""
    if hasattr(signal, 'sigwaitinfo'):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_obey_the_parent, daemon=True).start()
    if start is not None:
        start(worker)


def _obey_the_parent() -> None:
    parent: Any = multiprocessing.parent_process()
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent.pid:
        pass
    os._exit(0)
