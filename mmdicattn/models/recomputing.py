"""Keeping norms' statistics when checkpointing runs a forward pass again."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from mmdicattn.ops.modes import is_compiling

Forward = TypeVar('Forward', bound=Callable[..., Any])


def counts_batches_once(forward: Forward) -> Forward:
    """Leave the module's running statistics alone during a backward pass.

    This serves ``with_cp`` and mmengine's ``activation_checkpointing`` alike.
    A compiled graph updates them once by itself.
    """

    def run(module: nn.Module, *args: Any, **kwargs: Any) -> Any:
        if is_compiling() or torch._C._current_graph_task_id() == -1:
            return forward(module, *args, **kwargs)
        with _spare_statistics(module):
            return forward(module, *args, **kwargs)

    # torch.compile limits the graphs of a code object, so none is shared.
    run.__code__ = run.__code__.replace(co_name=forward.__name__)
    return wraps(forward)(run)  # type: ignore[return-value]


@contextmanager
def _spare_statistics(module: nn.Module) -> Iterator[None]:
    """Give the norms copies, as autograd may hold on to what they update."""
    originals = {
        norm: dict(norm.named_buffers(recurse=False))
        for norm in module.modules()
        if isinstance(norm, _NormBase) and norm.training
    }
    for norm, buffers in originals.items():
        norm._buffers.update({k: x.clone() for k, x in buffers.items()})
    try:
        yield
    finally:  # Checkpointing ends the pass early, by an exception.
        for norm, buffers in originals.items():
            norm._buffers.update(buffers)
