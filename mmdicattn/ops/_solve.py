"""From the weights of L like layers to their matrices, in one batch."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ._coders import Coder, solve_elastic_net, solve_ridge
from ._modes import no_autocast, widen

SOLVERS = {'elastic_net': solve_elastic_net, 'ridge': solve_ridge}


class Solved(NamedTuple):
    """All that depends on one layer's weights alone."""

    coder: Coder
    to_logits: Tensor  # (K, K) on codes; (C, K) on tokens when folded
    values: Tensor  # (K, C), in float32 at least


def unit_atoms(dictionary: Tensor) -> Tensor:
    """Normalise the columns of (..., C, K), in float32 at least."""
    wide = widen(dictionary)
    lengths = torch.linalg.vector_norm(wide, dim=-2, keepdim=True)
    # Dividing a zero atom by an epsilon would give it a gradient of 1e12.
    return wide / lengths.masked_fill(lengths < 1e-12, 1)


def solve(
    weights: Sequence[Tensor],
    coder: str,
    l2: float,
    folded: bool,
    dtype: torch.dtype,
) -> list[Tensor]:
    """Return the matrices of ``Solved``, each stacked over the layers.

    Args:
        weights: The dictionary, transform, atom weights and log scale of the
            first layer, then those of the second, and so on.
        coder: A key of ``SOLVERS``.
        l2: The ridge weight.
        folded: Fold a ridge coder into ``to_logits``.
        dtype: That of the products with tokens. The solve is never below
            float32.
    """
    with no_autocast(weights[0]):
        dictionary, transform, atom_weights, log_scale = (
            torch.stack([*weights[kind::4]]) for kind in range(4)
        )
        atoms = unit_atoms(dictionary)
        projection, reflection = SOLVERS[coder](atoms, l2)
        scale = log_scale.to(atoms.dtype).exp()
        to_logits = scale[:, None] * transform.mT
        if folded:
            to_logits = projection @ to_logits
        values = (atoms * atom_weights[:, None]).mT
    matrices = (to_logits, projection, reflection)
    return [values.contiguous()] + [
        matrix.to(dtype).contiguous()
        for matrix in matrices
        if matrix is not None
    ]


def unstack(stacks: Sequence[Tensor]) -> list[Solved]:
    """Share out the result of ``solve``."""
    layers = zip(*(stack.unbind() for stack in stacks), strict=True)
    return [
        Solved(Coder(*coder), to_logits, values)
        for values, to_logits, *coder in layers
    ]
