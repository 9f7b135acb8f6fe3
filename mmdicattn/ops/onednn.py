"""Matrix products through oneDNN, on the CPUs where it beats torch's default.

torch multiplies float32 with MKL, which uses half of the width of an AMD core
with AVX-512. oneDNN ships inside torch too, and uses all of it. This module is
the one place that chooses between the two.
"""

from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .modes import compute_dtype, is_eager_cpu

# Below these many multiplications and rows, repacking the weights costs more.
_MIN_PRODUCT, MIN_ROWS = 2**23, 128


@cache
def is_faster() -> bool:
    cpu: Any = getattr(torch.cpu, 'get_capabilities', dict)()
    return (
        'AMD' in cpu.get('cpu_name', '')
        and cpu.get('avx512_bf16', False)
        and torch.backends.mkldnn.is_available()
    )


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
        return _as_convolution(a, b.T, None).add_(term)
    return torch.addmm(term, a, b)


def can_reroute(x: Tensor) -> bool:
    """Whether products of ``x`` may go to oneDNN, whatever their size."""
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
    if a.dtype != torch.float32 or not can_reroute(a) or a.ndim < 1:
        return False
    if b.ndim > 2 and a.shape[:-2] != b.shape[:-2]:
        return False
    rows = a.shape[:-1].numel() if b.ndim == 2 else a.shape[-2]
    return (
        rows >= MIN_ROWS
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
