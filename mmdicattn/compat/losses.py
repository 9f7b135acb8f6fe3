"""Mend three of mmseg's losses.

CrossEntropyLoss looks up a class weight for the ignored label, and fails. On
a CPU, FocalLoss takes one column of its one-hot targets, and fails. For a
wholly ignored crop, LovaszLoss is empty, and its mean NaN. This can go when
mmseg mends them.
"""

from collections.abc import Callable
from typing import Any

import torch
from mmseg.models.losses import FocalLoss, cross_entropy_loss, lovasz_loss
from torch import Tensor

from .patching import wrap


def _weighted(
    original: Callable[..., Tensor],
    logits: Tensor,
    labels: Tensor,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    weights, ignored = kwargs.get('class_weight'), kwargs.get('ignore_index')
    is_mean = kwargs.get('reduction', 'mean') == 'mean'
    if weights is not None and is_mean and (ignored or 0) >= len(weights):
        is_valid = labels != ignored
        if kwargs.get('avg_factor') is None:
            total = (weights[labels * is_valid] * is_valid).float().sum()
            kwargs['avg_factor'] = total
    return original(logits, labels, *args, **kwargs)


def _focal(
    original: Callable[..., Tensor],
    loss: FocalLoss,
    pred: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *args: Any,
    **kwargs: Any,
) -> Tensor:
    if pred.is_cpu and target.ndim < pred.ndim:
        # It does take one-hot targets, but then ignores no pixel by itself.
        is_valid = target != kwargs.get('ignore_index', 255)
        weight = (is_valid if weight is None else is_valid * weight).flatten()
        C = pred.shape[1]
        classes = torch.arange(C) if C > 1 else torch.tensor([1])
        target = (target[..., None] == classes).movedim(-1, 1).long()
    return original(loss, pred, target, weight, *args, **kwargs)


def _summed(original: Callable[..., Tensor], *args: Any, **kwargs: Any) -> Any:
    return original(*args, **kwargs).sum()


def patch() -> None:
    logits, labels = torch.zeros(2, 3), torch.zeros(2, dtype=torch.long)
    try:
        cross_entropy_loss.cross_entropy(
            logits, labels + 255, class_weight=logits[0], ignore_index=255
        )
    except IndexError:
        wrap(cross_entropy_loss, 'cross_entropy', _weighted)
    try:
        FocalLoss()(logits, labels)
    except (RuntimeError, ValueError):
        wrap(FocalLoss, 'forward', _focal)
    if lovasz_loss.lovasz_softmax_flat(logits[:0], labels[:0]).ndim:
        wrap(lovasz_loss, 'lovasz_softmax_flat', _summed)
