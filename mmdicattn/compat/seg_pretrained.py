"""The same as ``pretrained``, for mmseg's backbones that load their own way.

This can go when they raise an error themselves.
"""

from collections.abc import Callable, Mapping
from typing import Any

from .patching import mentions, wrap
from .pretrained import require_shared_weights

_BACKBONES = 'BEiT', 'MAE', 'PIDNet', 'SwinTransformer', 'VisionTransformer'
_ADVICE = (
    "This backbone ignores init_cfg's prefix, so save the keys without {!r}, "
    'or give the whole checkpoint as load_from.'
)


def _init_weights(original: Callable[..., None], backbone: Any) -> None:
    def check(_: Any, saved: Mapping[str, Any], *rest: Any) -> None:
        name = backbone.init_cfg['checkpoint']
        require_shared_weights(backbone, saved, name, _ADVICE)

    with backbone.register_load_state_dict_pre_hook(check):
        original(backbone)


def patch() -> None:
    from mmseg.models import backbones

    for backbone in (getattr(backbones, name) for name in _BACKBONES):
        if mentions(backbone.init_weights, 'load_state_dict'):
            wrap(backbone, 'init_weights', _init_weights)
