"""The fast coders: one K x K solve for the dictionary, then products."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

# The splitting's penalty. Atoms have unit length, so one value serves.
RHO = 1.7


class Coder(NamedTuple):
    """A solved dictionary. Ridge has no reflection, as it does not iterate."""

    projection: Tensor  # (C, K)
    reflection: Tensor | None = None  # (K, K)

    def to(self, dtype: torch.dtype) -> 'Coder':
        return Coder(
            *(matrix.to(dtype) for matrix in self if matrix is not None)
        )


def _inverse_gram(atoms: Tensor, shift: float) -> Tensor:
    """Return ``(D^T D + shift I)^-1``."""
    eye = torch.eye(atoms.shape[1], dtype=atoms.dtype, device=atoms.device)
    # The _ex form does not wait for the device; the matrix is positive.
    factor, _ = torch.linalg.cholesky_ex(atoms.T @ atoms + shift * eye)
    inverse_factor = torch.linalg.solve_triangular(factor, eye, upper=False)
    return inverse_factor.T @ inverse_factor


def solve_ridge(atoms: Tensor, l2: float) -> Coder:
    """Prepare Eq. 3 with every atom active and no sparsity."""
    return Coder(atoms @ _inverse_gram(atoms, l2))


def solve_elastic_net(atoms: Tensor, l2: float) -> Coder:
    """Prepare Peaceman-Rachford splitting of Eq. 2."""
    inverse = _inverse_gram(atoms, l2 + RHO)
    eye = torch.eye(len(inverse), dtype=atoms.dtype, device=atoms.device)
    return Coder(2 * atoms @ inverse, 2 * RHO * inverse - eye)


def encode(x: Tensor, coder: Coder, l1: float, steps: int) -> Tensor:
    """Map (..., C) tokens to (..., K) codes, with one product a step."""
    start = x @ coder.projection
    if coder.reflection is None:
        return start
    state = first = start.flatten(end_dim=-2)
    for _ in range(steps - 1):
        # 2 S(t) - t, where S is the soft threshold.
        mirrored = torch.lerp(state, F.softshrink(state, l1 / RHO), 2.0)
        state = torch.addmm(first, mirrored, coder.reflection)
    return F.softshrink(state, l1 / RHO).view_as(start)
