"""Giving the products of ``onednn`` to modules that we did not write.

This covers ``nn.Linear``, ``@`` and self-attention, in any library's model.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import product
from math import inf
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, overrides

from .exponentials import LOG2_E, is_in_range
from .modes import (
    compute_dtype,
    is_compiling,
    is_plain_inference,
    no_autocast,
)
from .onednn import MIN_ROWS, can_reroute, linear, matmul

_MIN_TOKENS = {torch.float32: 600, torch.bfloat16: 128}
_MIN_HEAD_WIDTH = 32
_CHUNK_LOGITS = 2**20  # Attention logits at a time, to stay in the cache.
_KEPT_LOGITS = 2**23  # At most so many are stored for the gradient.
_MIN_INPUT = 2**14  # Fewer values are not worth a detour for each operator.
_active_modes = overrides._get_current_function_mode_stack
_MATMULS = torch.matmul, Tensor.matmul, Tensor.__matmul__
_REROUTED = {
    F.linear,
    F.multi_head_attention_forward,
    F.scaled_dot_product_attention,
    *_MATMULS,
}


def faster_products(x: Tensor) -> AbstractContextManager[Any]:
    """Inside, any model's products on ``x`` go to ``onednn``."""
    is_worthwhile = can_reroute(x) and x.numel() >= _MIN_INPUT
    if not is_worthwhile or _Rerouting in map(type, _active_modes()):
        return nullcontext()
    return _Rerouting()


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
    """``F.scaled_dot_product_attention`` of (B, heads, N, C), with no mask."""
    dtype, (B, heads, N, C) = compute_dtype(q), q.shape
    rows = max(_CHUNK_LOGITS // k.shape[2], 2 * MIN_ROWS)
    scale = C**-0.5 if scale is None else scale
    group = max(rows // max(N, 1), 1)  # Of heads.
    out = q.new_empty(B, N, heads, v.shape[3], dtype=dtype).transpose(1, 2)
    with no_autocast(q):
        # Centring changes no softmax, and leaves bfloat16 smaller logits.
        k = (k - k.mean(2, keepdim=True)).to(dtype).contiguous()
        q = (q * (LOG2_E * scale)).to(dtype).contiguous()
        v = v.to(dtype).mT.contiguous()
        for image, head in product(range(B), range(0, heads, group)):
            # A batched product would copy the transposed operand each time.
            some = image, slice(head, head + group) if group > 1 else head
            for row in range(0, N, rows):
                part = *some, slice(row, row + rows)
                out[part] = _attend(q[part], k[some].mT, v[some].mT)
    return out


def _attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """The logits, ``q @ k``, are in base 2."""
    if not torch.is_grad_enabled():
        terms = matmul(q, k).exp2_()
        if is_in_range(totals := terms.sum(-1, keepdim=True)):
            return matmul(terms, v).div_(totals)
    return matmul((matmul(q, k) / LOG2_E).softmax(-1), v)


class _Rerouting(overrides.TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self._hooks = _saving_hooks()

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: Any,
        args: Any = (),
        kwargs: Any = None,
    ) -> Any:
        kwargs = kwargs or {}
        # A checkpoint that begins inside is recomputed outside.
        if (
            is_compiling()
            or function not in _REROUTED
            or _saving_hooks() != self._hooks
        ):
            return function(*args, **kwargs)
        if function is F.linear and not kwargs:
            return linear(*args)
        if function in _MATMULS and not kwargs and torch.is_tensor(args[1]):
            return matmul(*args)
        if function is F.multi_head_attention_forward and hasattr(
            overrides, 'redispatch_function'
        ):
            with self:  # Else its own calls would not be seen.
                return overrides.redispatch_function(
                    function, types, args, kwargs
                )
        if function is F.scaled_dot_product_attention and _is_plain(
            args, kwargs
        ):
            q, k, v = args[:3]
            return attention(q, k, v, kwargs.get('scale'))
        return function(*args, **kwargs)


def _saving_hooks() -> object:
    """Return those that autograd has now, if this torch can tell."""
    autograd = torch._C._autograd
    ask = getattr(autograd, '_top_saved_tensors_default_hooks', bool)
    return ask(False)


def _is_plain(args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it has many tokens, and no mask, dropout or shared heads."""
    tensors = args[:3]
    options = *args[3:], *(x for key, x in kwargs.items() if key != 'scale')
    return (
        len(tensors) == 3
        and all(
            x.ndim == 4 and x.shape[:2] == args[0].shape[:2] for x in tensors
        )
        and (is_plain_inference(args[0]) or _can_keep_weights(*args[:2]))
        and args[0].shape[3] >= _MIN_HEAD_WIDTH
        and args[1].shape[2] >= _MIN_TOKENS.get(compute_dtype(args[0]), inf)
        and not any(isinstance(x, Tensor) or x for x in options)
    )


def _can_keep_weights(q: Tensor, k: Tensor) -> bool:
    """Ours stores them for the gradient, which pays only in bfloat16."""
    return (
        torch.is_grad_enabled()
        and compute_dtype(q) == torch.bfloat16
        and q.shape[:3].numel() * k.shape[2] <= _KEPT_LOGITS
    )
