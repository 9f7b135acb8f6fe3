"""The fast coders: one K x K solve for the dictionary, then products."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ._inverse import identity_like, invert

# The splitting's penalty. Atoms have unit length, so one value serves.
RHO = 1.7


class Coder(NamedTuple):
    """A solved dictionary. Ridge has no reflection, as it does not iterate."""

    projection: Tensor  # (C, K)
    reflection: Tensor | None = None  # (K, K)


def _inverse_gram(atoms: Tensor, shift: float) -> Tensor:
    """Return ``(D^T D + shift I)^-1`` for (..., C, K) atoms."""
    return invert(atoms.mT @ atoms + shift * identity_like(atoms))


def solve_ridge(atoms: Tensor, l2: float) -> Coder:
    """Prepare Eq. 3 with every atom active and no sparsity."""
    return Coder(atoms @ _inverse_gram(atoms, l2))


def solve_elastic_net(atoms: Tensor, l2: float) -> Coder:
    """Prepare Peaceman-Rachford splitting of Eq. 2."""
    inverse = _inverse_gram(atoms, l2 + RHO)
    reflection = 2 * RHO * inverse - identity_like(inverse)
    return Coder(2 * atoms @ inverse, reflection)


def encode(x: Tensor, coder: Coder, l1: float, steps: int) -> Tensor:
    """Map (..., C) tokens to (..., K) codes, with one product a step."""
    start = x @ coder.projection
    if coder.reflection is None:
        return start
    threshold = l1 / RHO
    state = first = start.flatten(end_dim=-2)
    for _ in range(steps - 1):
        # 2 S(t) - t, where S(t) = t - clip(t) is the soft threshold.
        clipped = F.hardtanh(state, -threshold, threshold)
        mirrored = torch.add(state, clipped, alpha=-2)
        state = torch.addmm(first, mirrored, coder.reflection)
    return F.softshrink(state, threshold).view_as(start)
