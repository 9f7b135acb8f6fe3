"""Let ``--amp`` run on a CPU, in bfloat16.

``AmpOptimWrapper`` refuses the CPU, although mmengine's autocast handles it
and bfloat16 needs no loss scale. This can go when it accepts the CPU.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

from mmengine.device import get_device

from .patching import replaced, wrap


def _init(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
    from mmengine.optim.optimizer import amp_optimizer_wrapper

    if get_device() != 'cpu':
        return original(*args, **kwargs)
    with replaced(
        amp_optimizer_wrapper,
        is_cuda_available=lambda: True,
        GradScaler=partial(amp_optimizer_wrapper.GradScaler, enabled=False),
    ):
        original(*args, **kwargs)


def _state_dict(original: Callable[..., Any], wrapper: Any) -> Any:
    state = original(wrapper)
    # A GPU's scaler refuses the empty state of a disabled one.
    if get_device() == 'cpu' and not state['loss_scaler']:
        del state['loss_scaler']
    return state


def patch() -> None:
    from mmengine.optim import AmpOptimWrapper

    wrap(AmpOptimWrapper, 'state_dict', _state_dict)
    wrap(AmpOptimWrapper, '__init__', _init)
