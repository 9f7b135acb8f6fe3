"""Cross-entropy of coarse logits against labels at the image's size."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdicattn.inference.logits import (
    CACHED_LOGITS,
    best_class,
    nonzero_blocks,
    resize_matrix,
)
from mmdicattn.ops.exponentials import LOG2_E
from mmdicattn.ops.modes import never_compiled, no_autocast, widen
from mmdicattn.ops.onednn import matmul


def enlarged_cross_entropy(
    logits: Tensor,
    labels: Tensor,
    ignore_index: int,
    align_corners: bool,
    class_weight: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """Resize (B, C, h, w) logits to (B, H, W) labels, and score them.

    Returns:
        The loss summed over the pixels, and each pixel's best class.
    """
    compute = _in_chunks if logits.is_cpu else _unchunked
    return compute(logits, labels, ignore_index, align_corners, class_weight)


def _unchunked(
    logits: Tensor,
    labels: Tensor,
    ignore_index: int,
    align_corners: bool,
    class_weight: Tensor | None,
) -> tuple[Tensor, Tensor]:
    logits = F.interpolate(
        logits, labels.shape[1:], mode='bilinear', align_corners=align_corners
    )
    losses = F.cross_entropy(
        logits,
        labels,
        class_weight,
        ignore_index=ignore_index,
        reduction='none',
    )
    return losses.sum(), logits.argmax(1)


@never_compiled  # Tracing would unroll the loop over the chunks.
def _in_chunks(logits: Tensor, *args: Any) -> tuple[Tensor, Tensor]:
    with no_autocast(logits):
        return _ChunkedCrossEntropy.apply(widen(logits), *args)


class _ChunkedCrossEntropy(torch.autograd.Function):
    """Finds the gradient along with the loss, so that no chunk is kept."""

    @staticmethod
    def forward(
        ctx: Any,
        logits: Tensor,
        labels: Tensor,
        ignore_index: int,
        align_corners: bool,
        class_weight: Tensor | None,
    ) -> tuple[Tensor, Tensor]:
        (_, C, h, w), (_, H, W) = logits.shape, labels.shape
        down = resize_matrix(h, H, align_corners, logits)
        across = resize_matrix(w, W, align_corners, logits)
        # (B, h, C, W)
        wide = matmul(logits.transpose(1, 2).contiguous(), across)
        wide_grad = torch.zeros_like(wide)
        losses, best = [], torch.empty_like(labels)

        height = max(CACHED_LOGITS // (C * W), 1)
        # One buffer serves all chunks, as new ones would fragment the heap.
        buffer = wide.new_empty(min(height, H), C * W)
        for near, rows in nonzero_blocks(down, height):
            weights = down[near, rows]
            chunk = buffer[: weights.shape[1]]
            for i in range(len(logits)):
                torch.mm(weights.T, wide[i, near].flatten(1), out=chunk)
                loss, best[i, rows] = _score_(
                    chunk.view(-1, C, W),
                    labels[i, rows],
                    ignore_index,
                    class_weight,
                )
                losses.append(loss)
                wide_grad[i, near].flatten(1).addmm_(weights, chunk)

        grad = matmul(wide_grad, across.T).transpose(1, 2)
        ctx.save_for_backward(logits, labels, grad)
        ctx.options = ignore_index, align_corners, class_weight
        return torch.stack(losses).sum(), best

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        logits, labels, grad = ctx.saved_tensors
        if torch.is_grad_enabled():  # A second derivative needs a graph.
            loss, _ = _unchunked(logits, labels, *ctx.options)
            (grad,) = torch.autograd.grad(loss, logits, create_graph=True)
        return upstream[0] * grad, None, None, None, None


def _score_(
    chunk: Tensor,
    labels: Tensor,
    ignore_index: int,
    class_weight: Tensor | None,
) -> tuple[Tensor, Tensor]:
    """Score (rows, C, W) logits, and overwrite them with their gradient."""
    peak, best = (part[:, 0] for part in best_class(chunk[:, :, None]))
    chunk -= peak
    # This also refuses a label that is out of range.
    loss = F.nll_loss(
        chunk, labels, class_weight, ignore_index=ignore_index, reduction='sum'
    )
    total = chunk.mul_(LOG2_E).exp2_().sum(1, keepdim=True)

    valid = labels[:, None] != ignore_index
    target, weight = labels[:, None] * valid, valid.to(chunk.dtype)
    if class_weight is not None:
        weight *= class_weight[target]
    chunk *= weight / total
    chunk.scatter_add_(1, target, -weight)
    return loss + (total.log() * weight).sum(), best[:, 0]
