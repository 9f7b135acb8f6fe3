"""When Dic-Attn layers solve: together in training, and once at inference.

Every layer here is a ``DicAttn``, typed as Any since its module imports this.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from mmdicattn.ops.dic_attn import Solved, solve
from mmdicattn.ops.fast.batched import solve_stacked, unstack
from mmdicattn.ops.modes import is_compiling, needs_plain_ops

from .cache import CAN_CACHE_COMPILED, cached_by_value


def solve_layers(layers: Sequence[Any]) -> list[Solved]:
    """Return each layer's matrices, from a cache or from batched solves."""
    groups: dict[tuple[Any, ...], list[int]] = {}
    for index, layer in enumerate(layers):
        weight = layer.dictionary
        kind = layer.embed_dims, layer.num_atoms, weight.dtype, weight.device
        key = (*kind, *layer._solve_settings(), _can_cache(layer))
        groups.setdefault(key, []).append(index)
    solved: dict[int, Solved] = {}
    for indices in groups.values():
        results = solve_group([layers[index] for index in indices])
        for index, result in zip(indices, results, strict=True):
            solved[index] = result
    return [solved[index] for index in range(len(layers))]


def solve_group(layers: Sequence[Any]) -> list[Solved]:
    """Solve layers with equal shapes and settings in one batch."""
    if all(layer._constant is not None for layer in layers):
        return [layer._constant for layer in layers]
    settings = layers[0]._solve_settings()
    weights = [weight for layer in layers for weight in layer._weights()]
    compiling = is_compiling()
    if not _can_cache(layers[0]):
        if not compiling:
            for layer in layers:
                layer._cache.clear()
        return unstack(solve_stacked(weights, *settings))
    if compiling or any(map(Tensor.is_inference, weights)):
        return unstack(cached_by_value(weights, *settings))
    return [x._cache.get(solve, x._weights(), settings) for x in layers]


def _can_cache(layer: Any) -> bool:
    """Whether the layer is evaluating, with no gradient for its weights."""
    if layer.training:
        return False
    if is_compiling():
        inferring = not (torch.is_grad_enabled() or needs_plain_ops())
        return CAN_CACHE_COMPILED and inferring
    return not (
        torch.is_grad_enabled()
        and any(weight.requires_grad for weight in layer._weights())
    )
