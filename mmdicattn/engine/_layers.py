"""Finding a model's Dic-Attn layers, and the tokens that reach them."""

from collections.abc import Iterable
from typing import Any

import torch
from mmengine.model import is_model_wrapper
from mmengine.runner import Runner
from torch import Tensor, nn

from ..layers import DicAttn


def bare_model(runner: Runner) -> Any:
    model = runner.model
    return model.module if is_model_wrapper(model) else model


def dic_attn_layers(model: nn.Module) -> list[DicAttn]:
    return [layer for layer in model.modules() if isinstance(layer, DicAttn)]


def require_layers(runner: Runner, hook: object) -> list[DicAttn]:
    if layers := dic_attn_layers(runner.model):
        return layers
    raise ValueError(
        f'{type(hook).__name__} found no Dic-Attn layer in the model. Remove '
        "it from custom_hooks, or use dict(type='mmdicattn.DicAttn') as "
        'attn_cfg.'
    )


class TokenSampler:
    """Keeps a uniform sample of each layer's valid inputs until closed."""

    def __init__(self, layers: Iterable[DicAttn], size: int) -> None:
        self.tokens: dict[DicAttn, Tensor] = {}
        self._keys: dict[DicAttn, Tensor] = {}
        self._size = size
        # Its own generator, so that sampling does not change a run.
        self._generator = torch.Generator().manual_seed(0)
        self._handles = [
            layer.register_forward_pre_hook(self._take, with_kwargs=True)
            for layer in layers
        ]

    def close(self) -> None:
        for handle in self._handles:
            handle.remove()

    def _take(
        self, layer: DicAttn, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> None:
        call = dict(zip(('x', 'hw_shape', 'mask'), args, strict=False))
        call.update(kwargs)
        x, mask = call['x'].detach(), call.get('mask')
        tokens = x.flatten(0, 1) if mask is None else x[mask]
        keys = torch.rand(len(tokens), generator=self._generator)
        if layer in self.tokens:
            tokens = torch.cat([self.tokens[layer], tokens])
            keys = torch.cat([self._keys[layer], keys])
        self._keys[layer], kept = keys.topk(min(self._size, len(keys)))
        self.tokens[layer] = tokens[kept]
