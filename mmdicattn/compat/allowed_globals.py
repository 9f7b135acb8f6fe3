"""Let torch's safe loading open mmengine's own checkpoints.

They hold log histories, arrays and schedulers, which torch 2.6 and later
refuse by default. This can go when mmengine allows them, as the fork does.
"""

import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch
from mmengine.logging import HistoryBuffer
from torch import serialization

from .patching import is_forked, wrap

# Before 2.6, weights_only is off by default, and can be made to run code.
HAS_SAFE_LOADING = torch.__version__ >= (2, 6)  # type: ignore[operator]


def _methods() -> dict[type, tuple[str, ...]]:
    """Those that end up in checkpoints, pickled as getattr(class, name)."""
    from mmengine.optim import OneCycleParamScheduler

    return {
        HistoryBuffer: ('min', 'max', 'mean', 'current'),
        OneCycleParamScheduler: ('_annealing_cos', '_annealing_linear'),
    }


def allowed_globals(*owners: type) -> dict[str, Any]:
    """Return what a checkpoint needs, by the name that its pickle has.

    ``owners`` are the classes of mmengine to include, by default all.
    """
    numeric = np.typecodes['AllInteger'] + np.typecodes['Float'] + '?'
    dtypes = [type(np.dtype(code)) for code in numeric]
    classes = *(owners or _methods()), slice, np.ndarray, np.dtype, *dtypes
    builders: list[Any] = [
        value.__reduce__()[0] for value in (np.empty(0), np.float64())
    ]
    return {f'{x.__module__}.{x.__name__}': x for x in classes} | {
        f'numpy.{core}.multiarray.{builder.__name__}': builder
        for builder in builders
        for core in ('core', '_core')  # NumPy 1 and 2.
    }


def known_method(owner: object, name: str) -> Any:
    """Stand in for ``getattr``, which would reach any code if allowed."""
    if isinstance(owner, type) and name in _methods().get(owner, ()):
        return getattr(owner, name)
    raise pickle.UnpicklingError(
        f'The checkpoint asks for the attribute {name!r} of {owner!r}, '
        'which safe loading does not allow.'
    )


@contextmanager
def known_methods_allowed() -> Iterator[None]:
    """Inside, ``weights_only`` accepts the methods that mmengine pickles."""
    allowed = serialization.get_safe_globals()
    stand_in = known_method, 'builtins.getattr'
    is_needed = getattr not in allowed and stand_in not in allowed
    with serialization.safe_globals([stand_in] if is_needed else []):
        yield


def _load(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with known_methods_allowed():
        return original(*args, **kwargs)


def _allow(needed: dict[str, Any]) -> None:
    serialization.add_safe_globals([(x, name) for name, x in needed.items()])


def patch() -> None:
    if HAS_SAFE_LOADING:
        _allow(allowed_globals(HistoryBuffer))


def patch_loader() -> None:
    from mmengine.runner import CheckpointLoader

    if HAS_SAFE_LOADING:
        _allow(allowed_globals())
        if not is_forked('mmengine'):
            wrap(CheckpointLoader, 'load_checkpoint', _load)
