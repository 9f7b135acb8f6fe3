"""Training on small inputs on a GPU, where the time goes into launches.

The sparse coder gets a hand-written gradient, with half of autograd's
operators: what each step would do for itself is done once, for all steps.
"""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdicattn.ops.dic_attn import Coder, Solved, Trace, encode, rebuild, weigh
from mmdicattn.ops.local import Local

_softshrink_backward = torch.ops.aten.softshrink_backward.grad_input


def attend(
    x: Tensor,
    solved: Solved,
    l1: float,
    steps: int,
    local: Local | None,
    mask: Tensor | None,
) -> Tensor:
    codes = _Encode.apply(x.flatten(0, 1), *solved.coder, l1, steps)
    codes = codes.unflatten(0, x.shape[:2])
    if local is not None:
        codes = local(codes)
    return rebuild(weigh(codes, solved.transform, mask), solved.weighted_atoms)


class _Encode(torch.autograd.Function):
    """``dic_attn.encode`` of (M, C) tokens, with its steps in stacks."""

    @staticmethod
    def forward(
        ctx: Any,
        x: Tensor,
        projection: Tensor,
        reflection: Tensor,
        l1: float,
        steps: int,
    ) -> Tensor:
        states = x.new_empty(steps, len(x), len(reflection))
        clipped, reflected = (torch.empty_like(states[1:]) for _ in range(2))
        trace = Trace(states, clipped, reflected)
        codes = encode(x, Coder(projection, reflection), l1, steps, trace)
        # The slope of 2 S(t) - t is -1 within the threshold, and 1 beyond.
        within = states[:-1] == clipped
        saved = x, projection, reflection, reflected, within, codes
        ctx.save_for_backward(*saved)
        ctx.settings = l1, steps
        return codes

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, projection, reflection, reflected, within, codes = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative needs a graph.
            _, pull_back = torch.func.vjp(
                lambda x, *coder: encode(x, Coder(*coder), *ctx.settings),
                *(x, projection, reflection),
            )[:2]
            return *pull_back(grad), None, None
        grads = grad.new_empty(len(within) + 1, *grad.shape)  # Of each state.
        *earlier, g = grads.unbind()
        _softshrink_backward(grad, codes, 0, grad_input=g)
        outs = list(zip(within.unbind(), earlier, strict=True))
        for inside, out in reversed(outs):
            g = F.linear(g, reflection)
            g = torch.addcmul(g, g, inside, value=-2, out=out)
        g = grads.sum(0)  # Every state has t_1 as a term.
        of_reflection = reflected.flatten(0, 1).T @ grads[1:].flatten(0, 1)
        return F.linear(g, projection), x.T @ g, of_reflection, None, None
