"""Refuse a ``Pretrained`` checkpoint of which no weight loads.

mmengine lists the keys in a warning, and trains from scratch.
"""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

from mmengine.logging import print_log
from mmengine.model import BaseModule
from torch import nn

from .safe_loading import safe_loading

_LITTLE = 0.1  # Of a model's parameters.
# mmseg's backbones that load their weights in their own way.
_IGNORE_PREFIX = {'BEiT', 'PIDNet', 'SwinTransformer', 'VisionTransformer'}
_IS_CHECKING = ContextVar('is_checking', default=False)


class CheckedModule(BaseModule):
    """A backbone that checks its own weights, under any project's Runner."""

    def init_weights(self) -> None:
        if _IS_CHECKING.get():
            return super().init_weights()
        with checked_pretrained(self):
            super().init_weights()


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


@contextmanager
def checked_pretrained(model: nn.Module) -> Iterator[None]:
    """Inside, the ``Pretrained`` weights of any part load safely, and fit."""
    with ExitStack() as stack:
        stack.enter_context(safe_loading())
        stack.callback(_IS_CHECKING.reset, _IS_CHECKING.set(True))
        for module in model.modules():
            given = getattr(module, 'init_cfg', None) or []
            for cfg in [given] if isinstance(given, Mapping) else given:
                if cfg.get('checkpoint'):
                    check = partial(_check, module, cfg)
                    hook = module._register_load_state_dict_pre_hook(check)
                    stack.enter_context(hook)
        yield


def _check(
    module: nn.Module,
    init_cfg: Mapping[str, Any],
    saved: Mapping[str, Any],
    prefix: str,
    *_: Any,
) -> None:
    if prefix:  # These are the weights of a module that contains this one.
        return
    advice = (
        f"Set prefix='{init_cfg.get('prefix') or ''}{{}}' in its init_cfg."
    )
    if {kind.__name__ for kind in type(module).__mro__} & _IGNORE_PREFIX:
        advice = (
            "This backbone ignores init_cfg's prefix, so save the keys "
            'without {!r}, or give the whole checkpoint as load_from.'
        )
    require_shared_weights(module, saved, init_cfg['checkpoint'], advice)
