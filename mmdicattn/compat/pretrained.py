"""Refuse a ``Pretrained`` checkpoint of which no weight loads.

mmengine lists the keys in a warning, and trains from scratch. This can go
when it raises an error itself.
"""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from mmengine.logging import print_log
from mmengine.model import PretrainedInit
from torch import nn

from .patching import mentions, wrap

_LITTLE = 0.1  # Of a model's parameters.


def require_shared_weights(
    module: nn.Module, saved: Mapping[str, Any], name: str, advice: str
) -> None:
    """``advice`` has a ``{}`` for the prefix that the keys would need."""
    # A scalar would fit a model of any width.
    own = {k: x for k, x in module.named_parameters() if x.numel() > 1}
    shapes = {k: getattr(saved[k], 'shape', ()) for k in own if k in saved}
    loaded = sum(own[k].numel() for k in shapes if shapes[k] == own[k].shape)
    total, model = sum(x.numel() for x in own.values()), type(module).__name__
    if 0 < loaded < _LITTLE * total:
        print_log(
            f'Only {loaded:,} of the {total:,} weights of {model} are in '
            f'{name}, so it starts almost from scratch. Is it the right file?',
            'current',
            logging.WARNING,
        )
    if loaded or not own:
        return
    first = next(iter(shapes or own))
    prefixes = [
        x.removesuffix(first) for x in saved if x.endswith(f'.{first}')
    ]
    if shapes:
        advice = (
            f'Its shape is {tuple(shapes[first])} in the file, and '
            f'{tuple(own[first].shape)} in the model.'
        )
    elif prefixes:
        advice = advice.format(prefixes[0])
    elif any(f'backbone.{key}' in own for key in saved):
        advice = "It holds a backbone, so name it in the backbone's init_cfg."
    else:
        advice = 'Is it the right file?'
    raise ValueError(
        f'No weight of {name} fits {model}, which would start from scratch. '
        f'The file has keys such as {next(iter(shapes or saved), None)}, and '
        f'the model {first}. {advice}'
    )


def _load(original: Callable[..., None], init: Any, module: nn.Module) -> None:
    def check(_: nn.Module, saved: Mapping[str, Any], *rest: Any) -> None:
        advice = f"Set prefix='{init.prefix or ''}{{}}' in its init_cfg."
        require_shared_weights(module, saved, init.checkpoint, advice)

    with module.register_load_state_dict_pre_hook(check):
        original(init, module)


def patch() -> None:
    if mentions(PretrainedInit.__call__, 'load_state_dict'):
        wrap(PretrainedInit, '__call__', _load)
