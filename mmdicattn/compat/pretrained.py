"""Refuse a ``Pretrained`` checkpoint of which no key loads.

mmengine lists the keys in a warning, and trains from scratch. This can go
when it raises an error itself.
"""

from collections.abc import Callable, Collection
from typing import Any

from mmengine.model import PretrainedInit
from torch import nn

from .patching import mentions, wrap


def require_shared_keys(
    module: nn.Module, saved: Collection[str], name: str, advice: str
) -> None:
    """``advice`` has a ``{}`` for the prefix that the keys would need."""
    own = module.state_dict().keys()
    if not own or not own.isdisjoint(saved):
        return
    first = next(iter(own))
    prefixes = [
        x.removesuffix(first) for x in saved if x.endswith(f'.{first}')
    ]
    if prefixes:
        advice = advice.format(prefixes[0])
    elif any(f'backbone.{key}' in own for key in saved):
        advice = "It holds a backbone, so name it in the backbone's init_cfg."
    else:
        advice = 'Is it the right file?'
    raise ValueError(
        f'No weight of {name} fits {type(module).__name__}, which would start '
        f'from scratch. The file has keys such as {next(iter(saved), None)}, '
        f'and the model {first}. {advice}'
    )


def _load(original: Callable[..., None], init: Any, module: nn.Module) -> None:
    def check(_: nn.Module, saved: Collection[str], *rest: Any) -> None:
        advice = f"Set prefix='{init.prefix or ''}{{}}' in its init_cfg."
        require_shared_keys(module, saved, init.checkpoint, advice)

    with module.register_load_state_dict_pre_hook(check):
        original(init, module)


def patch() -> None:
    if mentions(PretrainedInit.__call__, 'load_state_dict'):
        wrap(PretrainedInit, '__call__', _load)
