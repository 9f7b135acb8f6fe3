"""N times the softmax over an image's tokens, and the rebuilding of Eq. 4.

It is made of plain reductions, as CUDA's softmax over a middle axis costs
more than all the rest of the layer.
"""

import torch
from torch import Tensor


def _fraction(logits: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return (B, N, K) terms <= 1 and their (B, 1, K) totals.

    A total can pass float16's range, so it is in float32 at least.
    """
    if mask is not None:
        # A finite fill keeps a fully masked image free of NaN.
        lowest = torch.finfo(logits.dtype).min
        logits = logits.masked_fill(~mask[..., None], lowest)
    terms = (logits - logits.detach().amax(dim=1, keepdim=True)).exp_()
    wide = torch.promote_types(terms.dtype, torch.float32)
    return terms, terms.sum(dim=1, keepdim=True, dtype=wide)


def _gain(terms: Tensor, totals: Tensor, mask: Tensor | None) -> Tensor:
    count = terms.shape[1] if mask is None else mask.sum(dim=1)[:, None, None]
    return count / totals


def token_softmax(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Return (B, N, K) weights with mean 1 over the valid tokens."""
    terms, totals = _fraction(logits, mask)
    return terms * _gain(terms, totals, mask)


def reconstruct(logits: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Return ``token_softmax(logits, mask) @ values``, for (K, C) values."""
    return combine(*_fraction(logits, mask), values, mask)


def combine(
    terms: Tensor, totals: Tensor, values: Tensor, mask: Tensor | None
) -> Tensor:
    """Finish ``reconstruct``, given the softmax's terms and their totals."""
    gain = _gain(terms, totals, mask)
    N, C = terms.shape[1], values.shape[1]
    # The gain goes into the smaller operand. With N <= C it fits float16.
    if N <= C:
        return (terms * gain.to(terms.dtype)) @ values.to(terms.dtype)
    return terms @ (gain.mT * values).to(terms.dtype)
