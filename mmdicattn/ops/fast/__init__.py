"""Faster forms of code, weigh and rebuild, and the choice among them.

Each ``attend`` returns what the plain formulas of ``ops.dic_attn`` do, and
``batched`` does so for ``solve``. docs/speed.md lists what each one gains.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from mmdicattn.ops import exponentials
from mmdicattn.ops.dic_attn import Solved
from mmdicattn.ops.modes import holds_statically, is_eager, is_plain_inference

from . import cpu_inference, few_operators, fused, low_memory

# Up to this many codes times steps, every step is kept for the backward pass.
# A GPU's limit is higher, as on small inputs its time goes into launching
# operators, and recomputing would launch more. On a CPU the sparse coder gets
# twice the limit, as recomputing its steps is costly. Ridge has no such steps.
CPU_LIMIT, GPU_LIMIT = 2**19, 2**24
# An attention weight can reach N, and the plain path casts it to float16.
MAX_TOKENS = 2**15


def choose_fast_path(
    x: Tensor, solved: Solved, steps: int, backend: str
) -> Callable[..., Tensor] | None:
    """Return the ``attend`` for these tokens, or None for the plain path."""
    # 'auto' takes the kernels once they have been run on a GPU.
    if backend == 'triton' and fused.serves(x):
        return fused.attend
    if is_plain_inference(x) and x.dtype in exponentials.DTYPES:
        return cpu_inference.attend
    (B, N, _), K = x.shape, solved.weighted_atoms.shape[1]
    sparse = solved.coder.reflection is not None
    size = B * N * K * (steps if sparse else 1)
    limit = CPU_LIMIT * (2 if sparse else 1) if x.is_cpu else GPU_LIMIT
    if not (
        holds_statically(size <= limit) and holds_statically(N <= MAX_TOKENS)
    ):
        return low_memory.attend
    if sparse and x.is_cuda and torch.is_grad_enabled() and is_eager(x):
        return few_operators.attend
    return None
