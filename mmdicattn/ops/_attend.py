"""The whole layer in torch operators, for any device.

For the backward pass it keeps the tokens and the softmax's terms. The
coder's steps are computed again, so memory does not grow with ``steps``.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ._coders import Coder, encode
from ._local import Local, add_neighbours
from ._modes import is_plain_inference, needs_plain_ops
from ._runs import in_runs, run_length
from ._token_softmax import combine, reconstruct

# Sums within this factor of 1 leave float32 room on both sides.
_SAFE_TOTAL = 2.0**90


class Coding(NamedTuple):
    """The way from tokens to codes."""

    coder: Coder
    l1: float
    steps: int
    local: Local | None

    def each_token(self, x: Tensor) -> Tensor:
        return encode(x, self.coder, self.l1, self.steps)

    def whole_image(self, x: Tensor) -> Tensor:
        codes = in_runs(self.each_token, x, self.coder.projection.shape[1])
        if self.local is None:
            return codes
        return add_neighbours(codes, self.local)


def attend(
    x: Tensor,
    coding: Coding | None,
    to_logits: Tensor,
    values: Tensor,
    mask: Tensor | None,
) -> Tensor:
    """Map (B, N, C) tokens, with zeros as padding, to the layer's output.

    ``coding`` is None where it is folded into ``to_logits``.
    """
    if is_plain_inference(x) and x.dtype == torch.float32:
        terms = _unshifted_terms(x, coding, to_logits, mask)
        totals = terms.sum(dim=1, keepdim=True)
        if torch.equal(totals, totals.clamp(1 / _SAFE_TOTAL, _SAFE_TOTAL)):
            return combine(terms, totals, values, mask)
    return reconstruct(logits(x, coding, to_logits), values, mask)


def logits(x: Tensor, coding: Coding | None, to_logits: Tensor) -> Tensor:
    """Return the (B, N, K) logits, keeping only ``x`` for their gradient."""
    if coding is None:
        return x @ to_logits
    if coding.local is not None:
        return recomputed(lambda x: coding.whole_image(x) @ to_logits)(x)
    each_token = recomputed(lambda x: coding.each_token(x) @ to_logits)
    return in_runs(each_token, x, to_logits.shape[1])


def recomputed(
    function: Callable[[Tensor], Tensor],
) -> Callable[[Tensor], Tensor]:
    """Run ``function`` again in the backward pass, instead of storing."""
    if not torch.is_grad_enabled() or needs_plain_ops():
        return function
    return lambda x: checkpoint(
        function, x, use_reentrant=False, preserve_rng_state=False
    )


def _unshifted_terms(
    x: Tensor, coding: Coding | None, to_logits: Tensor, mask: Tensor | None
) -> Tensor:
    """Return exp(logits), in one pass over the tokens.

    Not finding the largest logit first saves two more. The caller sees from
    the sums whether that was safe, which costs nothing on a CPU.
    """
    if coding is not None and coding.local is not None:
        x, coding = coding.whole_image(x), None
    K = to_logits.shape[1]
    terms = x.new_empty(*x.shape[:2], K)
    runs = (t.flatten(0, 1).split(run_length(K)) for t in (x, terms))
    for tokens, run in zip(*runs, strict=True):
        codes = tokens if coding is None else coding.each_token(tokens)
        # In base 2, as exp2 takes half the time of exp.
        run.addmm_(codes, to_logits, beta=0, alpha=math.log2(math.e)).exp2_()
    return terms if mask is None else terms.masked_fill_(~mask[..., None], 0)
