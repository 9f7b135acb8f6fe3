"""N times the softmax over an image's tokens, and the rebuilding of Eq. 4.

It is made of plain reductions, as CUDA's softmax over a middle axis costs
more than all the rest of the layer.
"""

import torch
from torch import Tensor

from ._modes import surely


def _factors(logits: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """Split the weights into (B, N, K) terms <= 1 and a (B, 1, K) gain.

    The gain can pass float16's range, so it is in float32 at least.
    """
    count: int | Tensor = logits.shape[1]
    if mask is not None:
        # A finite fill keeps a fully masked image free of NaN.
        lowest = torch.finfo(logits.dtype).min
        logits = logits.masked_fill(~mask[..., None], lowest)
        count = mask.sum(dim=1)[:, None, None]
    terms = (logits - logits.detach().amax(dim=1, keepdim=True)).exp_()
    wide = torch.promote_types(terms.dtype, torch.float32)
    return terms, count / terms.sum(dim=1, keepdim=True, dtype=wide)


def token_softmax(logits: Tensor, mask: Tensor | None) -> Tensor:
    """Return (B, N, K) weights with mean 1 over the valid tokens."""
    terms, gain = _factors(logits, mask)
    return terms * gain


def reconstruct(logits: Tensor, values: Tensor, mask: Tensor | None) -> Tensor:
    """Return ``token_softmax(logits, mask) @ values``, for (K, C) values."""
    terms, gain = _factors(logits, mask)
    N, C = logits.shape[1], values.shape[1]
    # The gain goes into the smaller operand. With N <= C it fits float16.
    if surely(N <= C):
        return (terms * gain.to(terms.dtype)) @ values.to(terms.dtype)
    return terms @ (gain.mT * values).to(terms.dtype)
