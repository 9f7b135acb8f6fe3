"""Open checkpoints without running code, whatever the library would do.

mmengine unpickles a download without limits. The fork does the same with any
file that safe loading has just refused, and so does every torch before 2.6.
"""

import os
import pickle
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any, NoReturn

import torch
from mmengine.runner import checkpoint
from torch import _weights_only_unpickler

from .allowed_globals import (
    HAS_SAFE_LOADING,
    allowed_globals,
    known_method,
    known_methods_allowed,
)
from .patching import replaced

_TRUST = 'TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD'


@contextmanager
def safe_loading() -> Iterator[None]:
    """Inside, mmengine's loaders accept only weights and plain data."""
    # The second is the fork's own loader.
    with (
        replaced(torch, load=_load),
        replaced(checkpoint, _safe_torch_load=_load),
    ):
        yield


def _load(file: Any, map_location: Any = None, **_: Any) -> Any:
    load = torch.serialization.load
    if os.environ.get(_TRUST, '').lower() in ('1', 'y', 'yes', 'true'):
        return load(file, map_location, weights_only=False)
    if HAS_SAFE_LOADING:
        with known_methods_allowed():
            return load(file, map_location, weights_only=True)
    restricted = SimpleNamespace(
        __name__=__name__,
        Unpickler=_Unpickler,
        load=lambda file, **options: _Unpickler(file, **options).load(),
    )
    with replaced(torch.jit, load=_refuse_script):
        return load(file, map_location, restricted, weights_only=False)


class _Unpickler(pickle.Unpickler):
    """Allows what ``weights_only`` does in later versions of torch."""

    def find_class(self, module: str, name: str) -> Any:
        allowed = {
            **_weights_only_unpickler._get_allowed_globals(),
            **allowed_globals(),
            '_codecs.encode': str.encode,
            'builtins.bytes': bytes,
            'builtins.getattr': known_method,
            'builtins.set': set,
            'collections.Counter': Counter,
            'torch.device': torch.device,
        }
        path = f'{module.replace("__builtin__", "builtins")}.{name}'
        if path not in allowed:
            raise pickle.UnpicklingError(f'Unsupported global: {path}')
        return allowed[path]


def _refuse_script(*args: Any, **kwargs: Any) -> NoReturn:
    raise pickle.UnpicklingError('Unsupported content: TorchScript is code')
