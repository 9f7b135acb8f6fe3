"""The opt-in Triton kernels; see docs/kernels.md."""

import warnings
from functools import partial
from importlib.metadata import distributions

import torch
from torch import Tensor
from torch.torch_version import TorchVersion

from mmdicattn.ops.dic_attn import Solved, encode, is_folded
from mmdicattn.ops.local import Local, with_current_weights
from mmdicattn.ops.modes import is_compiling, needs_plain_ops

from .low_memory import recomputed

# The kernels use Triton's tuples, which older versions lack in part.
_HAS_TRITON = any(
    TorchVersion(package.version) >= '3.6.0.dev0'  # Any build of 3.6 or later.
    for package in distributions(name='triton')
)


def serves(x: Tensor) -> bool:
    if not x.is_cuda or x.dtype == torch.float64 or needs_plain_ops():
        return False
    if not (_HAS_TRITON or is_compiling()):
        warnings.warn(
            "backend='triton' needs Triton 3.6, which comes with torch 2.10 "
            "or later. The layer uses torch's operators instead.",
            stacklevel=1,
        )
    return _HAS_TRITON


def attend(
    x: Tensor,
    solved: Solved,
    l1: float,
    steps: int,
    local: Local | None,
    mask: Tensor | None,
) -> Tensor:
    from mmdicattn.ops import triton

    coder, transform, atoms = solved
    rest = transform.T, atoms.T.float(), mask, l1, steps
    if local is None:
        return triton.attend(
            x, None if is_folded(coder, local) else coder, *rest
        )
    # The convolution needs the neighbours' codes, so it splits the kernels.
    kernel = encode if coder.reflection is None else triton.encode
    codes_of = partial(kernel, coder=coder, l1=l1, steps=steps)
    mix = with_current_weights(local)
    codes = recomputed(lambda x: mix(codes_of(x)))(x)
    return triton.attend(codes, None, *rest)
