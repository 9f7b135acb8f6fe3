"""Keep the optimiser step out of the graph under ``compile=True``.

The Runner compiles all of ``train_step``, and tracing the optimiser
wrapper crashes. This can go when mmengine keeps that step out itself.
"""

from collections.abc import Callable
from typing import Any

from mmdicattn.ops.modes import never_compiled

from .patching import wrap


@never_compiled
def _untraced(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs)


def patch() -> None:
    from mmengine.optim import OptimWrapper

    wrap(OptimWrapper, 'update_params', _untraced)
