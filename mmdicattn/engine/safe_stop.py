"""Saving before a scheduler or a cloud takes the machine away."""

import math
import multiprocessing
import os
import select
import signal
import threading
import time
import traceback
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from mmengine import dist
from mmengine.hooks import CheckpointHook, EMAHook, Hook
from mmengine.runner import Runner

from mmdicattn.checkpoint.latest import POINTER
from mmdicattn.io.writer import atomic_file
from mmdicattn.registry import HOOKS

_CHECKPOINT = 'interrupted.pth'
# Polling the other ranks synchronises a GPU, so it is done every few steps.
_GPU_INTERVAL = 5
# Read on import, because the parent's id changes once the launcher dies.
_PARENT = os.getppid()
_SECONDS_TO_SAVE = 30  # What torchrun itself allows.
# What a terminal sends to all of a job's processes. Windows has no SIGHUP.
_FROM_TERMINAL = [x for x in signal.Signals if x.name in ('SIGHUP', 'SIGINT')]


@HOOKS.register_module()
class SafeStopHook(Hook):
    """On SIGTERM, Ctrl-C or SIGHUP, save ``interrupted.pth``, and exit.

    The signal may reach any of the processes. The exit code is 143, 130 or
    129, as for a process that it kills, so that no script takes the run for
    finished. A single process does not wait after a second Ctrl-C. The death
    of torchrun counts as SIGTERM.
    """

    priority = 'HIGHEST'

    def __init__(self) -> None:
        self._former: dict[int, Any] = {}  # The handlers that ours replace.
        self._received = 0  # The signal's number.
        self._interval = 1

    def before_run(self, runner: Runner) -> None:
        _watch_launcher()

    def before_train(self, runner: Runner) -> None:
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not (in_main_thread and isinstance(runner, Runner)):
            return
        handler = partial(self._on_signal, runner.train_loop)
        numbers = [signal.SIGTERM]
        # nohup ignores SIGHUP, and a script's background job ignores Ctrl-C.
        for number in _FROM_TERMINAL:
            if signal.getsignal(number) != signal.SIG_IGN:
                numbers.append(number)
        self._former = {
            number: signal.signal(number, handler) or signal.SIG_DFL
            for number in numbers
        }
        on_cpu = not runner.distributed or dist.get_comm_device().type == 'cpu'
        self._interval = 1 if on_cpu else _GPU_INTERVAL
        for loop in filter(None, [runner.train_loop, runner.val_loop]):
            init = getattr(loop.dataloader, 'worker_init_fn', None)
            loop.dataloader.worker_init_fn = partial(_init_worker, init)

    def after_train(self, runner: Runner | None = None) -> None:
        for number, handler in self._former.items():
            signal.signal(number, handler)
        self._former, self._received = {}, 0

    def before_train_iter(self, runner: Runner, **_: Any) -> None:
        # Gradients that are still accumulating would be lost.
        every = getattr(runner.optim_wrapper, '_accumulative_counts', 1)
        every *= math.ceil(self._interval / every)
        if runner.iter % every == 0 and self._should_stop():
            self._stop(runner)

    def before_val_iter(self, runner: Runner, **_: Any) -> None:
        # Polling needs the same number of batches in every process.
        even = getattr(runner.val_dataloader.sampler, 'round_up', False)
        if (even or runner.world_size == 1) and self._should_stop():
            for hook in runner.hooks:
                if isinstance(hook, EMAHook):
                    hook.after_val_epoch(runner)  # It swaps the weights back.
            self._stop(runner)

    def _on_signal(
        self, loop: Any, number: int, frame: FrameType | None
    ) -> None:
        stack = traceback.walk_stack(frame)
        # An exception may have ended the training, and the program gone on.
        is_training = any(x.f_locals.get('self') is loop for x, _ in stack)
        # In torch 2.1, both the terminal and torchrun pass one Ctrl-C on.
        second_ctrl_c = (
            number == self._received == signal.SIGINT
            and not torch.distributed.is_torchelastic_launched()
        )
        if is_training and not second_ctrl_c:
            self._received = number
            _discard_unread_output()
        else:
            self.after_train()
            signal.raise_signal(number)

    def _should_stop(self) -> bool:
        if not (self._former and dist.is_distributed()):
            return bool(self._received)
        received = torch.tensor([self._received])
        dist.all_reduce(received, 'max')
        if number := int(received):
            self._received = number
        return bool(number)

    def _stop(self, runner: Runner) -> None:
        savers = [x for x in runner.hooks if isinstance(x, CheckpointHook)]
        folder = savers[0].out_dir if savers else runner.work_dir
        meta = dict(epoch=runner.epoch, iter=runner.iter)
        runner.save_checkpoint(folder, _CHECKPOINT, meta=meta)
        path = os.path.join(folder, _CHECKPOINT)
        if dist.is_main_process():
            with atomic_file(Path(runner.work_dir, POINTER)) as pointer:
                pointer.write_text(path)
        _discard_unread_output()
        runner.logger.warning(
            f'{signal.Signals(self._received).name}: saved step {runner.iter} '
            f'as {path}. Continue with --resume.'
        )
        dist.barrier()  # A launcher kills the rest once one has exited.
        raise SystemExit(128 + self._received)


def _discard_unread_output() -> None:
    """Writing to a closed terminal or pipe would raise before the save."""
    if not hasattr(select, 'poll'):
        return
    streams = select.poll()
    for descriptor in 1, 2:
        streams.register(descriptor, 0)
    for descriptor, events in streams.poll(0):
        if events & (select.POLLHUP | select.POLLERR):
            with open(os.devnull, 'w') as nowhere:
                os.dup2(nowhere.fileno(), descriptor)


def _init_worker(init: Callable[[int], None] | None, worker: int) -> None:
    """Slurm and terminals signal the workers too, which must finish a step."""
    for number in _FROM_TERMINAL:
        signal.signal(number, signal.SIG_IGN)
    if hasattr(signal, 'sigwaitinfo'):
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        threading.Thread(target=_wait_for_parent_sigterm, daemon=True).start()
    if init is not None:
        init(worker)


def _wait_for_parent_sigterm() -> None:
    """Exit on a SIGTERM from the training process, and ignore all others."""
    parent: Any = multiprocessing.parent_process()
    while signal.sigwaitinfo([signal.SIGTERM]).si_pid != parent.pid:
        pass
    os._exit(0)


@cache
def _watch_launcher() -> None:
    """Under torchrun, treat the launcher's death as a SIGTERM."""
    if torch.distributed.is_torchelastic_launched():
        threading.Thread(target=_poll_launcher, daemon=True).start()


def _poll_launcher() -> None:
    while os.getppid() == _PARENT:
        time.sleep(0.5)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_SECONDS_TO_SAVE)
    os._exit(128 + signal.SIGTERM)  # The save is stuck on a dead rank.
