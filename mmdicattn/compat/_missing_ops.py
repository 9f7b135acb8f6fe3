"""Let ``mmcv.ops`` be imported where mmcv has no compiled operators.

mmseg imports two operators that Segmenter never calls, and so fails on
mmcv-lite. This can go when mmseg imports them lazily.
"""

from collections.abc import Callable, Sequence
from functools import partial
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any, NoReturn

from mmcv.utils import ext_loader

from ._wrap import wrap


def _refuse(operator: str, *args: Any, **kwargs: Any) -> NoReturn:
    raise RuntimeError(
        f'{operator} is a compiled mmcv operator, and the installed mmcv '
        'has none. Replace mmcv-lite with a compiled mmcv 2.1, or choose a '
        'component that does not call it.'
    )


def _load_ext(
    original: Callable[..., Any], name: str, funcs: Sequence[str]
) -> Any:
    if find_spec(f'mmcv.{name}') is not None:
        return original(name, funcs)
    return SimpleNamespace(**{op: partial(_refuse, op) for op in funcs})


def patch() -> None:
    wrap(ext_loader, 'load_ext', _load_ext)
