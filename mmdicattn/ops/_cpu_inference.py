"""Float32 inference on a CPU: one pass over the tokens, in reused memory.

Fresh temporaries would cost page faults, and leave the cache.
"""

import math

import torch
from torch import Tensor

from ._coders import RHO
from ._coding import Coding
from ._runs import run_length

_LOG2_E = math.log2(math.e)
# Means within this factor of 1 leave float32 room on both sides.
_SAFE_MEAN = 2.0**90


def try_attend(
    x: Tensor,
    coding: Coding | None,
    to_logits: Tensor,
    values: Tensor,
    mask: Tensor | None,
) -> Tensor | None:
    """Return the layer's output, or None if a logit was out of range.

    Not finding the largest logit first saves two passes. The means show
    whether that was safe, and reading them costs nothing on a CPU.
    """
    if coding is not None and coding.local is not None:
        x, coding = coding.whole_image(x), None
    (B, N, width), (K, C) = x.shape, values.shape
    terms = _exponentials(x.reshape(-1, width), coding, to_logits)
    terms = terms.view(B, N, K)
    if mask is None:
        means = terms.mean(dim=1)
    else:
        totals = terms.masked_fill_(~mask[..., None], 0).sum(dim=1)
        means = totals / mask.sum(dim=1, keepdim=True)
    if not torch.equal(means, means.clamp(1 / _SAFE_MEAN, _SAFE_MEAN)):
        return None
    # Whichever operand is smaller is divided.
    if N <= C:
        return terms.div_(means.view(B, 1, K)) @ values
    return torch.bmm(terms, values / means.view(B, K, 1))


def _exponentials(
    tokens: Tensor, coding: Coding | None, to_logits: Tensor
) -> Tensor:
    count, K = tokens.shape[0], to_logits.shape[1]
    terms = tokens.new_empty(count, K)
    # The coder alone has temporaries to keep in the cache.
    if coding is None:
        return _exponentiate(tokens, to_logits, terms)
    length = min(run_length(K), count)
    first, codes = tokens.new_empty(length, K), tokens.new_empty(length, K)
    runs = [(tokens, terms, first, codes)]
    if length < count:
        pairs = zip(tokens.split(length), terms.split(length), strict=True)
        runs = [(x, out, first[: len(x)], codes[: len(x)]) for x, out in pairs]
    for x, out, *scratch in runs:
        _exponentiate(_encode(x, coding, out, *scratch), to_logits, out)
    return terms


def _exponentiate(codes: Tensor, to_logits: Tensor, out: Tensor) -> Tensor:
    # In base 2, as exp2 takes half the time of exp.
    return out.addmm_(codes, to_logits, beta=0, alpha=_LOG2_E).exp2_()


def _encode(
    x: Tensor, coding: Coding, spare: Tensor, first: Tensor, codes: Tensor
) -> Tensor:
    """The elastic net of ``_coders.encode``, within three given buffers."""
    (projection, reflection), threshold = coding.coder, coding.l1 / RHO
    assert reflection is not None
    state = torch.mm(x, projection, out=first)
    for steps_left in reversed(range(coding.steps - 1)):
        torch.clamp(state, -threshold, threshold, out=codes)
        torch.sub(state, codes, alpha=2, out=codes)
        # The last step adds to the first state in place, saving a copy.
        out = spare if steps_left else first
        state = torch.addmm(first, codes, reflection, out=out)
    torch.clamp(state, -threshold, threshold, out=codes)
    return torch.sub(state, codes, out=codes)
