"""Eq. 2 to 4 of the paper, written to be read and tested against.

Everything here is slow, differentiable and in float64.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

__all__ = ['exact_codes']


def exact_codes(x: Tensor, atoms: Tensor, l1: float, l2: float) -> Tensor:
    """Solve Eq. 2 exactly for every token.

    ``phi = argmin 1/2 |x - D phi|^2 + l1 |phi|_1 + l2/2 |phi|^2``

    Args:
        x: Tokens, (..., C).
        atoms: The dictionary D, (C, K).
        l1: The sparsity weight, the paper's beta. Zero gives ridge codes.
        l2: The ridge weight, the paper's lambda. It must be positive.

    Returns:
        The codes, (..., K), in float64.
    """
    if not (l1 >= 0 and l2 > 0):
        raise ValueError(f'Expected l1 >= 0 and l2 > 0, got {l1} and {l2}.')
    if not (x.isfinite().all() and atoms.isfinite().all()):
        raise ValueError('The tokens or the atoms hold NaN or infinity.')
    D = atoms.double()
    K = D.shape[1]
    gram = D.T @ D + l2 * torch.eye(K, dtype=D.dtype, device=D.device)
    correlations = x.double().reshape(-1, x.shape[-1]) @ D
    signs = _find_signs(gram.detach(), correlations.detach(), l1)

    codes = torch.zeros_like(correlations)
    for i, sign in enumerate(signs):
        active = sign != 0
        # Eq. 3. The paper prints a plus sign here, which is a misprint.
        codes[i, active] = torch.linalg.solve(
            gram[active][:, active], (correlations[i] - l1 * sign)[active]
        )
    return codes.reshape(*x.shape[:-1], K)


def _find_signs(gram: Tensor, correlations: Tensor, l1: float) -> Tensor:
    """Find Eq. 3's active set and signs by accelerated proximal descent."""
    eigenvalues = torch.linalg.eigvalsh(gram)
    smallest, largest = eigenvalues[0].item(), eigenvalues[-1].item()
    root_condition = (largest / smallest) ** 0.5
    momentum = (root_condition - 1) / (root_condition + 1)

    codes = ahead = torch.zeros_like(correlations)
    # The gap shrinks e-fold every root_condition steps: e^-50 is rounding.
    for _ in range(int(50 * root_condition)):
        descended = ahead - (ahead @ gram - correlations) / largest
        previous, codes = codes, F.softshrink(descended, l1 / largest)
        ahead = codes + momentum * (codes - previous)
    return codes.sign()


def _attend(
    codes: Tensor,
    atoms: Tensor,
    transform: Tensor,
    atom_weights: Tensor,
    scale: Tensor,
) -> Tensor:
    """Eq. 4: weigh (B, N, K) codes, and rebuild (B, N, C) tokens."""
    N = codes.shape[1]
    logits = scale.double() * codes.double() @ transform.double().T
    attention = N * logits.softmax(dim=1)
    return attention @ (atoms.double() * atom_weights.double()).T
