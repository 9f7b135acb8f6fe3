"""Mend two of mmseg's losses.

On a CPU, FocalLoss takes one column of its one-hot targets, and fails. For a
wholly ignored crop, LovaszLoss is empty, and its mean NaN. This can go when
mmseg mends them.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmseg.models.losses import FocalLoss, lovasz_loss
from torch import Tensor

from .patching import wrap


def _focal(
    original: Callable[..., Tensor],
    loss: FocalLoss,
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    C = pred.shape[1]
    if pred.is_cpu and C > 1 and target.ndim < pred.ndim:
        # It does take one-hot targets, but then ignores no pixel by itself.
        is_valid = target != kwargs.get('ignore_index', 255)
        weight = (is_valid if weight is None else is_valid * weight).flatten()
        target = (target[..., None] == torch.arange(C)).movedim(-1, 1).long()
    return original(loss, pred, target, weight, *args, **kwargs)


def _summed(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs).sum()


def patch() -> None:
    logits, labels = torch.zeros(2, 3), torch.zeros(2, dtype=torch.long)
    try:
        FocalLoss()(logits, labels)
    except (RuntimeError, ValueError):
        wrap(FocalLoss, 'forward', _focal)
    if lovasz_loss.lovasz_softmax_flat(logits[:0], labels[:0]).ndim:
        wrap(lovasz_loss, 'lovasz_softmax_flat', _summed)
