"""Matrix products through oneDNN, on the CPUs where it beats torch's default.

torch multiplies float32 with MKL, which uses half of the width of an AMD core
with AVX-512. oneDNN ships inside torch too, and uses all of it. This module is
the one place that chooses between the two.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

from .modes import compute_dtype, is_plain_inference, no_autocast

_MIN_PRODUCT = 2**22  # Multiplications, below which a call costs more.
_MIN_TOKENS = 384
_LOGITS = 2**20  # Of one head at a time, which stay in the cache.


@cache
def is_faster() -> bool:
    cpu: Any = getattr(torch.cpu, 'get_capabilities', dict)()
    return (
        'AMD' in cpu.get('cpu_name', '')
        and cpu.get('avx512_bf16', False)
        and torch.backends.mkldnn.is_available()
    )


def faster_products(x: Tensor) -> AbstractContextManager[Any]:
    """Inside, any model's inference on ``x`` takes the functions below."""
    return (
        _Rerouting()
        if is_faster() and is_plain_inference(x)
        else nullcontext()
    )


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``F.linear``, as a 1x1 convolution of channels-last tokens."""
    is_large = x.numel() * len(weight) >= _MIN_PRODUCT and weight.ndim == 2
    # bfloat16 goes to oneDNN anyway.
    dtypes = {x.dtype, compute_dtype(weight)}
    if not (
        is_large and dtypes == {torch.float32} and x.is_cpu and is_faster()
    ):
        return F.linear(x, weight, bias)
    tokens = x.reshape(1, 1, -1, x.shape[-1]).contiguous().permute(0, 3, 1, 2)
    y = torch.mkldnn_convolution(
        tokens, weight[:, :, None, None], bias, (0, 0), (1, 1), (1, 1), 1
    )
    return y.permute(0, 2, 3, 1).reshape(*x.shape[:-1], len(weight))


def attention(q: Tensor, k: Tensor, v: Tensor, scale: float | None) -> Tensor:
    """``F.scaled_dot_product_attention`` of (B, heads, N, C), with no mask."""
    dtype, (B, heads, N, C) = compute_dtype(q), q.shape
    rows = max(_LOGITS // k.shape[2], 64)
    out = q.new_empty(B, N, heads, v.shape[3], dtype=dtype).transpose(1, 2)
    with no_autocast(q):
        # Centring changes no softmax, and leaves bfloat16 smaller logits.
        k = (k - k.mean(2, keepdim=True)).to(dtype).contiguous()
        q = (q * (scale or C**-0.5)).to(dtype).contiguous()
        v = v.to(dtype).mT.contiguous()
        for image in zip(q, k, v, out, strict=True):
            for queries, keys, values, results in zip(*image, strict=True):
                for part, result in zip(
                    queries.split(rows), results.split(rows), strict=True
                ):
                    result.copy_(linear(linear(part, keys).softmax(1), values))
    return out


class _Rerouting(TorchFunctionMode):
    def __torch_function__(
        self,
        function: Callable[..., Any],
        _: Any,
        args: Any = (),
        kwargs: Any = None,
    ) -> Any:
        kwargs = kwargs or {}
        if function is F.linear and not kwargs:
            return linear(*args)
        if function is F.scaled_dot_product_attention and _is_plain(
            args, kwargs
        ):
            q, k, v = args
            return attention(q, k, v, kwargs.get('scale'))
        return function(*args, **kwargs)


def _is_plain(args: Any, kwargs: dict[str, Any]) -> bool:
    """Whether it has many tokens, and no mask, dropout or shared heads."""
    options = (x for name, x in kwargs.items() if name != 'scale')
    return (
        len(args) == 3
        and all(x.ndim == 4 and x.shape[:2] == args[0].shape[:2] for x in args)
        and args[1].shape[2] >= _MIN_TOKENS
        and compute_dtype(args[0]) in (torch.float32, torch.bfloat16)
        and not any(isinstance(x, Tensor) or x for x in options)
    )
