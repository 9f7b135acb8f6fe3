"""Matrix products through oneDNN, on the CPUs where it beats torch's default.

torch multiplies float32 with MKL, which uses half of the width of an AMD core
with AVX-512. oneDNN ships inside torch too, and uses all of it. This module is
the one place that chooses between the two.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from itertools import product
from math import inf
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn, overrides

from .exponentials import LOG2_E, is_in_range
from .modes import (
    compute_dtype,
    is_compiling,
    is_eager_cpu,
    is_plain_inference,
    no_autocast,
)

# Below these many multiplications and rows, repacking the weights costs more.
_MIN_PRODUCT, _MIN_ROWS = 2**23, 128
_MIN_TOKENS = {torch.float32: 600, torch.bfloat16: 128}
_MIN_HEAD_WIDTH = 32
_LOGITS = 2**20  # Of attention at a time, which stay in the cache.
_KEPT_LOGITS = 2**23
_MIN_INPUT = 2**14  # Fewer values are not worth a detour for each operator.
_active_modes = overrides._get_current_function_mode_stack
_MATMULS = torch.matmul, Tensor.matmul, Tensor.__matmul__
_REROUTED = {
    F.linear,
    F.multi_head_attention_forward,
    F.scaled_dot_product_attention,
    *_MATMULS,
}


@cache
def is_faster() -> bool:
    cpu: Any = getattr(torch.cpu, 'get_capabilities', dict)()
    return (
        'AMD' in cpu.get('cpu_name', '')
        and cpu.get('avx512_bf16', False)
        and torch.backends.mkldnn.is_available()
    )


def faster_products(x: Tensor) -> AbstractContextManager[Any]:
    """Inside, any model's products on ``x`` take the functions below."""
    is_worthwhile = _is_open_to(x) and x.numel() >= _MIN_INPUT
    if not is_worthwhile or _Rerouting in map(type, _active_modes()):
        return nullcontext()
    return _Rerouting()


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear``."""
    is_usual = weight.ndim == 2 and (
        bias is None or bias.shape == weight.shape[:1]
    )
    if is_usual and _gains(x, weight, weight.shape[1], len(weight)):
        return _as_convolution(x, weight, bias)
    return F.linear(x, weight, bias)


def matmul(a: Tensor, b: Tensor) -> Tensor:
    """``a @ b``."""
    if b.ndim == 2 and _gains(a, b, *b.shape):
        return _as_convolution(a, b.T, None)
    if b.ndim > 2 and _gains(a, b, *b.shape[-2:]):
        pairs = zip(a.flatten(0, -3), b.flatten(0, -3), strict=True)
        parts = [_as_convolution(x, y.T, None) for x, y in pairs]
        joined = torch.stack(parts) if parts[1:] else parts[0]
        return _reshaped(joined, *a.shape[:-1], b.shape[-1])
    return a @ b


def addmm(term: Tensor, a: Tensor, b: Tensor) -> Tensor:
    """``term + a @ b``, of matrices."""
    if _gains(a, b, *b.shape):
        return _as_convolution(a, b.T, None) + term
    return torch.addmm(term, a, b)


def _is_open_to(x: Tensor) -> bool:
    """Whether products of ``x`` may be rerouted at all."""
    return (
        is_eager_cpu(x)
        and is_faster()
        and bool(torch.backends.mkldnn.enabled)
        and x.layout == torch.strided
        and not x.is_nested
    )


def _gains(a: Tensor, b: Tensor, inner: int, columns: int) -> bool:
    """Whether ``a`` times the (inner, columns) matrices of ``b`` gains."""
    # bfloat16 goes to oneDNN anyway.
    if a.dtype != torch.float32 or not _is_open_to(a) or a.ndim < 1:
        return False
    if b.ndim > 2 and a.shape[:-2] != b.shape[:-2]:
        return False
    rows = a.shape[:-1].numel() if b.ndim == 2 else a.shape[-2]
    return (
        rows >= _MIN_ROWS
        and rows * inner * columns >= _MIN_PRODUCT
        and a.numel() > 0
        and a.shape[-1] == inner  # Else torch has the better message.
        and type(b) in (Tensor, nn.Parameter)
        and (b.is_cpu and b.layout == torch.strided)
        and compute_dtype(b) == torch.float32
    )


def _as_convolution(x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """A 1x1 convolution of channels-last tokens is their product."""
    tokens = x.contiguous().view(1, 1, -1, x.shape[-1]).permute(0, 3, 1, 2)
    kernel = weight[:, :, None, None]
    bias = None if bias is None else bias.contiguous()
    if torch._C._len_torch_dispatch_stack():
        # A FLOP counter knows this one, which saves the same for its gradient.
        y = F.conv2d(tokens, kernel, bias)
    else:
        y = torch.mkldnn_convolution(
            tokens, kernel, bias, (0, 0), (1, 1), (1, 1), 1
        )
    return _reshaped(y.permute(0, 2, 3, 1), *x.shape[:-1], len(weight))


def _reshaped(result: Tensor, *shape: int) -> Tensor:
    """Like torch's own products, return no view, as those limit autograd."""
    return torch.ops.aten._unsafe_view.default(result.contiguous(), shape)


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
    """``F.scaled_dot_product_attention`` of (B, heads, N, C), with no mask."""
    dtype, (B, heads, N, C) = compute_dtype(q), q.shape
    rows = max(_LOGITS // k.shape[2], 2 * _MIN_ROWS)
    group = max(rows // max(N, 1), 1)  # Of heads.
    out = q.new_empty(B, N, heads, v.shape[3], dtype=dtype).transpose(1, 2)
    with no_autocast(q):
        # Centring changes no softmax, and leaves bfloat16 smaller logits.
        k = (k - k.mean(2, keepdim=True)).to(dtype).contiguous()
        q = (
            (q * (LOG2_E * (C**-0.5 if scale is None else scale)))
            .to(dtype)
            .contiguous()
        )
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
