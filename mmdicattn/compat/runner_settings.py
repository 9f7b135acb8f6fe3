"""Two settings that the Runner lacks. Only the commands apply them."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from mmengine.device import utils
from mmengine.structures import BaseDataElement

from .patching import replaced


@contextmanager
def runner_device(kind: str) -> Iterator[None]:
    """Inside, mmengine sees a machine whose device is of this kind.

    It picks its device on import, and uses CUDA for its logs and process
    groups wherever there is one. This can go when the Runner takes a device.
    """
    with ExitStack() as patches:
        if utils.get_device() != kind:
            patches.enter_context(replaced(utils, DEVICE=kind))
        if kind != 'cuda' and torch.cuda.device_count():
            # CUDA has read CUDA_VISIBLE_DEVICES by now.
            no_gpus = replaced(
                torch.cuda, is_available=lambda: False, device_count=lambda: 0
            )
            patches.enter_context(no_gpus)
        yield


def use_pinned_batches(model: torch.nn.Module) -> None:
    """Pin the data samples too, and upload without waiting for the GPU.

    Their masks are larger than the images. This can go when they have a
    ``pin_memory`` method, and when the data preprocessors of mmseg and
    mmpretrain take ``non_blocking``.
    """
    from mmengine.model import BaseDataPreprocessor  # It is slow to import.

    if not hasattr(BaseDataElement, 'pin_memory'):
        BaseDataElement.pin_memory = _pin_memory
    for module in model.modules():
        if isinstance(module, BaseDataPreprocessor):
            module._non_blocking = True


def _pin_memory(sample: BaseDataElement) -> BaseDataElement:
    pinned = sample.new()
    for name, value in sample.items():
        can_pin = hasattr(value, 'pin_memory')
        setattr(pinned, name, value.pin_memory() if can_pin else value)
    return pinned
