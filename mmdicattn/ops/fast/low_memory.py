"""Large inputs: keep only the tokens and the softmax's terms for backward.

The coder's steps are computed again, so memory does not grow with ``steps``,
and the attention weights are never formed in float32.
"""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from mmdicattn.ops.dic_attn import Solved, encode, is_folded
from mmdicattn.ops.local import Local, with_current_weights
from mmdicattn.ops.modes import (
    holds_statically,
    is_eager_cpu,
    needs_plain_ops,
    wide_dtype,
)
from mmdicattn.ops.onednn import matmul

# A shorter chunk spends its time repacking the weights for each product.
ELEMENTS_PER_THREAD = 2**18
MIN_TOKENS = 256

Function = Callable[[Tensor], Tensor]


def attend(
    x: Tensor,
    solved: Solved,
    l1: float,
    steps: int,
    local: Local | None,
    mask: Tensor | None,
) -> Tensor:
    coder, to_logits = solved.coder, solved.transform.T
    K = to_logits.shape[1]
    codes_of = partial(encode, coder=coder, l1=l1, steps=steps)
    if is_folded(coder, local):
        logits = matmul(x, to_logits)
    elif local is None:
        logits = in_chunks(
            recomputed(lambda x: matmul(codes_of(x), to_logits)), x, K
        )
    else:  # The convolution needs the codes of the whole image.
        mix = with_current_weights(local)
        logits = recomputed(
            lambda x: matmul(mix(in_chunks(codes_of, x, K)), to_logits)
        )(x)
    return _weigh_and_rebuild(logits, solved.weighted_atoms, mask)


def _weigh_and_rebuild(
    logits: Tensor, atoms: Tensor, mask: Tensor | None
) -> Tensor:
    """Eq. 4, with A split into terms <= 1 and a float32 gain for each atom."""
    count: int | Tensor = logits.shape[1]
    if mask is not None:
        lowest = torch.finfo(logits.dtype).min
        logits = logits.masked_fill(~mask[..., None], lowest)
        count = mask.sum(dim=1)[:, None, None]
    terms = (logits - logits.detach().amax(dim=1, keepdim=True)).exp_()
    wide = wide_dtype(terms)
    gain = count / terms.sum(dim=1, keepdim=True, dtype=wide)  # (B, 1, K)
    # The gain goes into the smaller operand. With N <= C it fits float16.
    if holds_statically(terms.shape[1] <= atoms.shape[0]):
        return matmul(terms * gain.to(terms.dtype), atoms.T)
    return matmul(terms, (gain * atoms).to(terms.dtype).transpose(-2, -1))


def recomputed(function: Function) -> Function:
    """Run ``function`` again in the backward pass, instead of storing."""
    if not torch.is_grad_enabled() or needs_plain_ops():
        return function
    return partial(
        checkpoint, function, use_reentrant=False, preserve_rng_state=False
    )


def chunk_length(width: int) -> int:
    """The number of tokens whose codes stay in a CPU's cache."""
    elements = ELEMENTS_PER_THREAD * torch.get_num_threads()
    return max(elements // width, MIN_TOKENS)


def in_chunks(function: Function, x: Tensor, width: int) -> Tensor:
    """Apply to (B, N, C) a function that maps each token to ``width``."""
    if not is_eager_cpu(x) or x.shape[0] * x.shape[1] <= chunk_length(width):
        return function(x)
    chunks = x.flatten(0, 1).split(chunk_length(width))
    return torch.cat([function(c) for c in chunks]).view(*x.shape[:2], width)
