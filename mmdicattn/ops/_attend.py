"""The whole layer in torch operators, for any device.

For the backward pass it keeps the tokens and the softmax's terms. The
coder's steps are computed again, so memory does not grow with ``steps``.
"""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.utils.checkpoint import checkpoint

from ._coding import Coding
from ._cpu_inference import try_attend
from ._modes import is_plain_inference, needs_plain_ops
from ._runs import in_runs
from ._token_softmax import reconstruct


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
        output = try_attend(x, coding, to_logits, values, mask)
        if output is not None:
            return output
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
