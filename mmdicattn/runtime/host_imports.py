"""Importing OpenMMLab without the libraries that a model does not use.

It imports mmdet, timm and transformers whenever they are installed, which
doubles the start of a prediction. Without them, a few of its classes stay
unusable for the rest of the process. So the functions here do nothing outside
``single_model``.
"""

import re
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

_HOSTS = 'mmseg', 'mmpretrain'
# For each library, what the config of a model that needs it would mention.
_MENTIONS = {
    'mmdet': 'mmdet|Mask2?FormerHead|ResLayerExtraNorm',
    'timm': '(?i)timm',
}
_is_single = ContextVar('is_single', default=False)


@contextmanager
def single_model() -> Iterator[None]:
    """Promise that the process loads one model, runs it, and ends."""
    token = _is_single.set(True)
    try:
        yield
    finally:
        _is_single.reset(token)


def import_optimisers() -> None:
    """Import mmengine's optimisers, except the one from transformers."""
    _import_without('mmengine.optim', ['transformers'])


def import_host(config: Mapping[str, Any]) -> None:
    """Import enough to build this config's model, and perhaps no other."""
    if (host := config.get('default_scope')) in _HOSTS:
        text = str(config.get('model'))
        unused = [k for k, v in _MENTIONS.items() if not re.search(v, text)]
        _import_without(f'{host}.models', unused)


def _import_without(module: str, libraries: list[str]) -> None:
    if not _is_single.get():
        return
    hidden = [name for name in libraries if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        import_module(module)
    finally:
        for name in hidden:
            del sys.modules[name]
