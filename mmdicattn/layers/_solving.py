"""When Dic-Attn layers solve: together in training, and once at inference."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from ..ops._modes import compute_dtype, needs_plain_ops, records_gradients
from ..ops._solve import Solved, solve, unstack
from ._cache import WeightCache

if TYPE_CHECKING:
    from ._dic_attn import DicAttn

# Without this tag, before torch 2.8, a compiled graph solves on every call.
_OUTSIDE_CUDA_GRAPHS: dict[str, Any] = (
    dict(tags=(torch.Tag.cudagraph_unsafe,))
    if hasattr(torch.Tag, 'cudagraph_unsafe')
    else {}
)


def solve_layers(layers: Sequence['DicAttn']) -> list[Solved]:
    """Solve each set of like layers in one batch, or recall their solves."""
    groups: dict[tuple[object, ...], list[int]] = {}
    for index, layer in enumerate(layers):
        weight = layer.dictionary
        kind = (layer.embed_dims, layer.num_atoms, weight.dtype, weight.device)
        key = (*kind, layer.coder, layer.l2, layer._folded, _is_fixed(layer))
        groups.setdefault(key, []).append(index)
    solved: dict[int, Solved] = {}
    for indices in groups.values():
        results = _solve_group([layers[index] for index in indices])
        for index, result in zip(indices, results, strict=True):
            solved[index] = result
    return [solved[index] for index in range(len(layers))]


def _is_fixed(layer: 'DicAttn') -> bool:
    """Whether a solve can be kept from one call to the next."""
    weights = layer._weights()
    if layer.training or records_gradients(*weights):
        return False
    if torch.compiler.is_compiling():
        # A graph's own temporaries change without a trace.
        stored = all(isinstance(w, nn.Parameter) for w in weights)
        return stored and bool(_OUTSIDE_CUDA_GRAPHS) and not needs_plain_ops()
    return True


def _solve_group(layers: Sequence['DicAttn']) -> list[Solved]:
    first = layers[0]
    dtype = compute_dtype(first.dictionary)
    settings = (first.coder, first.l2, first._folded, dtype)
    weights = [weight for layer in layers for weight in layer._weights()]
    compiling = torch.compiler.is_compiling()
    if not _is_fixed(first):
        if not compiling:
            for layer in layers:
                layer._cache.clear()
        return unstack(solve(weights, *settings))
    if compiling:
        tickets = [layer._cache.ticket for layer in layers]
        return unstack(_recall_in_graph(tickets, weights, *settings))
    return [
        _recall(layer._cache, layer._weights(), settings)[1]
        for layer in layers
    ]


def _recall(
    cache: WeightCache[tuple[list[Tensor], Solved]],
    weights: Sequence[Tensor],
    settings: tuple[str, float, bool, torch.dtype],
) -> tuple[list[Tensor], Solved]:
    def compute() -> tuple[list[Tensor], Solved]:
        stacks = solve(weights, *settings)
        return stacks, unstack(stacks)[0]

    return cache.get(compute, weights, settings)


# A compiled graph cannot ask whether weights have changed, so it calls this
# opaque operator.
@torch.library.custom_op(
    'mmdicattn::recall',
    mutates_args=(),
    schema='(Tensor[] tickets, Tensor[] weights, str coder, float l2, '
    'bool folded, ScalarType dtype) -> Tensor[]',
    **_OUTSIDE_CUDA_GRAPHS,
)
def _recall_in_graph(
    tickets: list[Tensor],
    weights: list[Tensor],
    coder: str,
    l2: float,
    folded: bool,
    dtype: torch.dtype,
) -> list[Tensor]:
    layers = [
        _recall(
            WeightCache.of(ticket),
            weights[4 * index : 4 * index + 4],
            (coder, l2, folded, dtype),
        )[0]
        for index, ticket in enumerate(tickets)
    ]
    # These are copies, which the graph is free to overwrite.
    return [torch.cat(matrices) for matrices in zip(*layers, strict=True)]


_recall_in_graph.register_fake(lambda _, *problem: solve(*problem))
