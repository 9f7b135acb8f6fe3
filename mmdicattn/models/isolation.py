"""Running a model without disturbing the training that it is part of."""

import random
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import torch


@contextmanager
def fork_random_states(gpus: Iterable[torch.device] = ()) -> Iterator[None]:
    """Restore the random states of Python, NumPy and torch on leaving."""
    with torch.random.fork_rng(list(gpus)), ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        yield


@contextmanager
def isolated_eval(model: Any) -> Iterator[None]:
    """Put a model in eval mode, then restore its modes and the RNG states."""
    modes = {module: module.training for module in model.modules()}
    # Reentrant activation checkpointing would hide a classifier's gradients.
    checkpointed = {m: m.with_cp for m in modes if hasattr(m, 'with_cp')}
    gpus = {p.device for p in model.parameters() if p.is_cuda}
    with fork_random_states(gpus):
        try:
            model.eval()
            for module in checkpointed:
                module.with_cp = False
            yield
        finally:
            model.train(modes[model])
            for module, mode in modes.items():
                module.training = mode
            for module, flag in checkpointed.items():
                module.with_cp = flag
