"""Let ``mmcv.ops`` be imported where mmcv has no compiled operators.

mmseg and mmdet import operators that Segmenter and DETR never call, and so
fail on mmcv-lite. This can go when both import them lazily, as the fork's
mmseg does.
"""

import traceback
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, NoReturn

from .patching import is_forked, wrap

# mmcv.cnn counts as a host, as mmdet takes an operator from there.
_NO_HOST = (
    'mmcv.ops',
    'mmcv.utils',
    'mmengine',
    'mmdicattn.compat',
    'mmdicattn.import_hooks',
)


def _refuse(operator: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        f'{operator} is a compiled mmcv operator, and the installed mmcv '
        'has none. Replace it with a compiled mmcv (2.1, unless it is the '
        'onedl fork), or choose a component that does not call it.'
    )


def _is_for_a_host() -> bool:
    """A project's own import must still fail, as it may have a fallback."""
    frames = (frame for frame, _ in traceback.walk_stack(None))
    modules = (frame.f_globals.get('__name__', '') for frame in frames)
    return any(
        x.startswith('mm') and not x.startswith(_NO_HOST) for x in modules
    )


def _load_ext(
    original: Callable[..., Any], name: str, funcs: Sequence[str]
) -> Any:
    if find_spec(f'mmcv.{name}') is not None or not _is_for_a_host():
        return original(name, funcs)
    return SimpleNamespace(**{op: partial(_refuse, op) for op in funcs})


def patch() -> None:
    imports_operators = not is_forked('mmsegmentation') or find_spec('mmdet')
    if imports_operators and find_spec('mmcv._ext') is None:
        wrap(import_module('mmcv.utils.ext_loader'), 'load_ext', _load_ext)
