"""Inference on a CPU, by chunks of tokens that stay in the cache."""

from functools import partial

import torch
from torch import Tensor

from mmdicattn.ops.dic_attn import Solved, code, encode
from mmdicattn.ops.exponentials import LOG2_E, is_in_range
from mmdicattn.ops.local import Local
from mmdicattn.ops.memory import empty, keep_freed_memory
from mmdicattn.ops.onednn import linear

from . import low_memory


def attend(
    x: Tensor,
    solved: Solved,
    l1: float,
    steps: int,
    local: Local | None,
    mask: Tensor | None,
) -> Tensor:
    keep_freed_memory()
    atoms = solved.weighted_atoms
    (B, N, _), (C, K) = x.shape, atoms.shape
    terms = _exponentials(x, solved, l1, steps, local)
    # N softmax(z) is exp(z) over its mean across the valid tokens.
    count: int | Tensor = N
    if mask is not None:
        terms.masked_fill_(~mask[..., None], 0)
        count = mask.sum(dim=1)[:, None, None]
    means = terms.sum(dim=1, keepdim=True).div_(count)
    if not is_in_range(means):
        return low_memory.attend(x, solved, l1, steps, local, mask)
    attention, length = terms.div_(means), low_memory.chunk_length(K)
    if K != C or length >= B * N:
        return linear(attention, atoms)
    for chunk in attention.view(-1, K).split(length):
        chunk.copy_(linear(chunk, atoms))
    return attention


def _exponentials(
    x: Tensor, solved: Solved, l1: float, steps: int, local: Local | None
) -> Tensor:
    """Return exp(s W phi), which is (B, N, K)."""
    coder, transform = solved.coder, solved.transform
    K, exp = len(transform), torch.exp
    if x.dtype == torch.float32:  # bfloat16 would round the weights again.
        transform, exp = transform * LOG2_E, torch.exp2
    if local is not None:  # It needs the codes of the whole image.
        codes_of = partial(encode, coder=coder, l1=l1, steps=steps)
        x = local(low_memory.in_chunks(codes_of, x, K))
    terms, length = empty(x, *x.shape[:2], K), low_memory.chunk_length(K)
    chunks = (t.flatten(0, 1).split(length) for t in (x, terms))
    for tokens, out in zip(*chunks, strict=True):
        codes = tokens if local else code(tokens, coder, l1, steps, None)
        exp(linear(codes, transform), out=out)
    return terms
