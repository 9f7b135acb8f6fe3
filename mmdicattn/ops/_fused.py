"""The layer by Triton's kernels, behind the signature of ``_attend``."""

from functools import partial
from importlib.metadata import distributions

import torch
from mmengine.utils import digit_version
from torch import Tensor

from ._attend import recomputed
from ._coding import Coding
from ._local import add_neighbours
from ._modes import needs_plain_ops

# The kernels use Triton's tuples, which older versions lack in part.
_HAS_TRITON = any(
    digit_version(package.version)[:2] >= (3, 6)
    for package in distributions(name='triton')
)


def serves(x: Tensor) -> bool:
    return (
        _HAS_TRITON
        and x.is_cuda
        and x.dtype != torch.float64
        and not needs_plain_ops()
    )


def attend(
    x: Tensor,
    coding: Coding | None,
    to_logits: Tensor,
    values: Tensor,
    mask: Tensor | None,
) -> Tensor:
    from . import _triton

    if coding is None:
        return _triton.attend(x, None, to_logits, values, mask, 0.0, 1)
    coder, l1, steps, local = coding
    if local is None:
        return _triton.attend(x, coder, to_logits, values, mask, l1, steps)

    # The convolution needs the neighbours' codes, so it parts the kernels.
    encode = coding.each_token
    if coder.reflection is not None:
        encode = partial(_triton.encode, coder=coder, l1=l1, steps=steps)
    codes = recomputed(lambda x: add_neighbours(encode(x), local))(x)
    return attend(codes, None, to_logits, values, mask)
