"""Eq. 2 to 4 of the paper, as they run.

Shapes: B images, N tokens, C channels, K atoms. Tokens and codes are rows
here, and columns in the paper. Its beta is ``l1``, and its lambda ``l2``.

``solve`` does all that depends on the weights alone. A forward pass is then
``code``, ``weigh`` and ``rebuild``.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .inverse import identity_like, invert
from .local import Local
from .modes import no_autocast, wide_dtype, widen
from .onednn import addmm, matmul

# The penalty of the Peaceman-Rachford splitting that finds sparse codes.
# Atoms have unit length, so one value serves every dictionary.
RHO = 1.7


class Coder(NamedTuple):
    """The matrices that solve Eq. 2 for any token."""

    projection: Tensor  # (C, K)
    reflection: Tensor | None = None  # (K, K), or None for ridge


class Trace(NamedTuple):
    """Memory for each step of the sparse coder, as (steps, B N, K) stacks."""

    states: Tensor
    clipped: Tensor  # This and the next have one step less.
    reflected: Tensor


class Solved(NamedTuple):
    """All that depends on a layer's weights and not on its tokens."""

    coder: Coder
    transform: Tensor  # s W: (K, K), or (K, C) with a ridge coder folded in
    weighted_atoms: Tensor  # D diag(w): (C, K)


def unit_atoms(dictionary: Tensor) -> Tensor:
    """Return D: the columns at unit length, in float32 at least."""
    dictionary = widen(dictionary)
    lengths = torch.linalg.vector_norm(dictionary, dim=-2, keepdim=True)
    # Dividing a zero atom by an epsilon would give it a gradient of 1e12.
    return dictionary / lengths.masked_fill(lengths < 1e-12, 1)


def solve_coder(D: Tensor, l2: float, sparse: bool) -> Coder:
    """Invert the K x K matrix of Eq. 3, once for all tokens.

    On the active atoms, phi = (D^T D + l2 I)^-1 (D^T x - l1 sign(phi)). Ridge
    has all atoms active and l1 = 0. For sparse codes the splitting in
    ``encode`` starts from t_1 = 2 P D^T x, and reflects by 2 rho P - I.
    """
    gram, eye = _transposed(D) @ D, identity_like(D)
    P = invert(gram + (l2 + RHO * sparse) * eye)
    # These are D P and 2 rho P - I, laid out in memory as a Linear's weights.
    projection = _transposed(_transposed(P) @ _transposed(D))
    if not sparse:
        return Coder(projection)
    return Coder(2 * projection, _transposed(2 * RHO * P - eye))


def _transposed(matrices: Tensor) -> Tensor:
    return matrices.transpose(-2, -1)  # The older ONNX exporter lacks mT.


def solve(
    dictionary: Tensor,
    transform: Tensor,
    atom_weights: Tensor,
    log_scale: Tensor,
    l2: float,
    sparse: bool,
    local: bool,
    dtype: torch.dtype,
) -> Solved:
    """Turn a layer's weights, or a stack of layers', into its matrices.

    They are computed in float32 at least, and returned in ``dtype``.
    """
    with no_autocast(dictionary):
        D = unit_atoms(dictionary)
        coder = solve_coder(D, l2, sparse)
        transform = widen(log_scale).exp()[..., None] * transform
        if not (sparse or local):
            # All is linear from tokens to logits, so one matrix does it.
            transform = transform @ _transposed(coder.projection)
        weighted_atoms = D * atom_weights[..., None, :]
    coder = Coder(*(m.to(dtype) for m in coder if m is not None))
    return Solved(coder, transform.to(dtype), weighted_atoms.to(dtype))


def encode(
    x: Tensor, coder: Coder, l1: float, steps: int, trace: Trace | None = None
) -> Tensor:
    """Eq. 2: phi = argmin 1/2 |x - D phi|^2 + l1 |phi|_1 + l2/2 |phi|^2.

    Ridge codes take one product. Sparse codes take ``steps`` products, by
    Peaceman-Rachford splitting with the soft threshold S:
    t <- t_1 + (2 S(t) - t) @ reflection, and in the end phi = S(t).
    The steps are written to ``trace``, if there is one.
    """
    if coder.reflection is None:
        return matmul(x, coder.projection)
    threshold = l1 / RHO
    multiply, clip, add, multiply_add = _operators(trace)
    t = t_1 = multiply(x.reshape(-1, x.shape[-1]), coder.projection)
    for _ in range(steps - 1):
        # S(t) = t - clip(t), so 2 S(t) - t = t - 2 clip(t).
        reflected = add(t, clip(t, -threshold, threshold), alpha=-2)
        t = multiply_add(t_1, reflected, coder.reflection)
    return F.softshrink(t, threshold).view(*x.shape[:-1], t.shape[1])


def _operators(trace: Trace | None) -> list[Callable[..., Tensor]]:
    if trace is None:  # hardtanh is clamp with a cheaper gradient.
        return [matmul, F.hardtanh, torch.add, addmm]
    states, clipped, reflected = map(iter, trace)
    operators = torch.mm, torch.clamp, torch.add, torch.addmm
    return [*map(_writing, operators, (states, clipped, reflected, states))]


def _writing(operator: Any, outs: Iterator[Tensor]) -> Callable[..., Tensor]:
    return lambda *args, **kwargs: operator(*args, **kwargs, out=next(outs))


def is_folded(coder: Coder, local: Local | None) -> bool:
    """Whether ``solve`` has folded the coder into ``transform``."""
    return coder.reflection is None and local is None


def code(
    x: Tensor, coder: Coder, l1: float, steps: int, local: Local | None
) -> Tensor:
    """The layer's first step: ``encode``, then ``local`` if there is one.

    ``local`` is our addition, a 3x3 convolution of the codes added to them.
    A folded coder returns x, and ``weigh`` then codes it in the same product.
    """
    if is_folded(coder, local):
        return x
    codes = encode(x, coder, l1, steps)
    return codes if local is None else local(codes)


def weigh(codes: Tensor, transform: Tensor, mask: Tensor | None) -> Tensor:
    """Eq. 4: A = N softmax(s W phi), over each image's N valid tokens.

    A is (B, N, K), in float32 at least.
    """
    # (K, B, N), as CUDA's softmax is fast over the last axis only.
    logits = matmul(transform, codes.flatten(0, 1).T)
    logits = logits.unflatten(1, codes.shape[:2])
    N: int | Tensor = codes.shape[1]
    if mask is not None:
        # A finite fill keeps a fully masked image free of NaN.
        logits = logits.masked_fill(~mask, torch.finfo(logits.dtype).min)
        N = mask.sum(dim=1, keepdim=True)
    return (N * logits.softmax(dim=2, dtype=wide_dtype(logits))).permute(
        1, 2, 0
    )


def rebuild(attention: Tensor, weighted_atoms: Tensor) -> Tensor:
    """Eq. 4: y = D diag(w) A, which is (B, N, C)."""
    return matmul(attention.to(weighted_atoms.dtype), weighted_atoms.T)
