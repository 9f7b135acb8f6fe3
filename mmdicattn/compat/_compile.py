"""Keep the optimiser step out of the graph under ``compile=True``.

The Runner compiles the whole of ``train_step``, and tracing the optimiser
wrapper crashes. This can go when mmengine compiles the forward pass alone.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmengine.optim import OptimWrapper

from ._wrap import wrap


@torch.compiler.disable
def _untraced(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


def patch() -> None:
    wrap(OptimWrapper, 'update_params', _untraced)
