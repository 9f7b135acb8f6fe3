"""Train on several CPU processes, over gloo.

mmengine selects a CUDA device for every process, wraps the model with
``device_ids`` and keeps SyncBatchNorm, which has no CPU form. This can go
when mmengine supports CPU process groups.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.device import get_device
from torch import nn

from .patching import replaced, wrap


def _init_dist(
    original: Callable[..., None], backend: str, *args: Any, **kwargs: Any
) -> None:
    # GPUs that torch cannot use must fail, not leave the CPU to train.
    if get_device() != 'cpu' or torch.cuda.device_count():
        return original(backend, *args, **kwargs)
    with replaced(torch.cuda, set_device=lambda index: None):
        original('gloo' if backend == 'nccl' else backend, *args, **kwargs)


def _init_wrapper(
    original: Callable[..., None],
    wrapper: nn.Module,
    module: nn.Module,
    *args: Any,
    **kwargs: Any,
) -> None:
    from mmengine.model import revert_sync_batchnorm

    if all(parameter.is_cpu for parameter in module.parameters()):
        kwargs['device_ids'] = None
        module = revert_sync_batchnorm(module)
    original(wrapper, module, *args, **kwargs)


def patch_groups() -> None:
    from mmengine.dist import utils as dist_utils

    for launcher in 'pytorch', 'slurm', 'mpi':
        wrap(dist_utils, f'_init_dist_{launcher}', _init_dist)


def patch_wrapper() -> None:
    from mmengine.model import MMDistributedDataParallel

    wrap(MMDistributedDataParallel, '__init__', _init_wrapper)
