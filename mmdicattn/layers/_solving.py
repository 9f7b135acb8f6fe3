"""When Dic-Attn layers solve: together in training, and once at inference."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from ..ops._modes import compute_dtype, needs_plain_ops
from ..ops._recall import CAN_RECALL, recall
from ..ops._solve import Solved, solve, unstack

if TYPE_CHECKING:
    from ._dic_attn import DicAttn


def solve_layers(layers: Sequence['DicAttn']) -> list[Solved]:
    """Solve each set of like layers in one batch, or recall their solves."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for index, layer in enumerate(layers):
        weight = layer.dictionary
        kind = (layer.embed_dims, layer.num_atoms, weight.dtype, weight.device)
        key = (*kind, *_settings(layer), _is_fixed(layer))
        groups.setdefault(key, []).append(index)
    solved: dict[int, Solved] = {}
    for indices in groups.values():
        results = solve_alike([layers[index] for index in indices])
        for index, result in zip(indices, results, strict=True):
            solved[index] = result
    return [solved[index] for index in range(len(layers))]


@torch.no_grad()
def fold(model: nn.Module) -> None:
    """Solve for good, so that a tracer finds constants.

    The layers no longer follow their weights, dtype or device.
    """
    from ._dic_attn import DicAttn

    for layer in model.modules():
        if isinstance(layer, DicAttn):
            layer._constant = layer._solved()


def _settings(layer: 'DicAttn') -> tuple[Any, ...]:
    """The arguments of ``solve`` that follow the weights."""
    dtype = compute_dtype(layer.dictionary)
    return layer.coder, layer.l2, layer._folded, dtype


def _is_fixed(layer: 'DicAttn') -> bool:
    """Whether a solve can be kept from one call to the next."""
    if layer.training:
        return False
    if torch.compiler.is_compiling():
        inferring = not (torch.is_grad_enabled() or needs_plain_ops())
        return CAN_RECALL and inferring
    return not (
        torch.is_grad_enabled()
        and any(weight.requires_grad for weight in layer._weights())
    )


def solve_alike(layers: Sequence['DicAttn']) -> list[Solved]:
    """Do so for layers that differ in their weights alone."""
    constants = [x._constant for x in layers if x._constant is not None]
    if len(constants) == len(layers):
        return constants
    fixed, settings = _is_fixed(layers[0]), _settings(layers[0])
    if not torch.compiler.is_compiling():
        if fixed:
            return [_cached(layer, settings) for layer in layers]
        for layer in layers:
            layer._cache.clear()
    weights = [weight for layer in layers for weight in layer._weights()]
    return unstack((recall if fixed else solve)(weights, *settings))


def _cached(layer: 'DicAttn', settings: tuple[Any, ...]) -> Solved:
    weights = layer._weights()
    return layer._cache.get(
        lambda: unstack(solve(weights, *settings))[0], weights, settings
    )
