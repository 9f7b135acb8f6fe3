"""Three of mmseg's losses, with the same arguments and without their bugs."""

from typing import Any

import torch
from mmseg import models
from torch import Tensor, nn

from mmdicattn.compat.patching import extend
from mmdicattn.registry import MODELS


@MODELS.register_module()
class CrossEntropyLoss(models.CrossEntropyLoss):
    """mmseg's looks up a class weight for the ignored label, and fails."""

    def forward(
        self,
        cls_score: Tensor,
        label: Tensor,
        weight: Tensor | None = None,
        avg_factor: Any = None,
        reduction_override: str | None = None,
        ignore_index: int = -100,
        **kwargs: Any,
    ) -> Tensor:
        if (
            avg_factor is None
            and (reduction_override or self.reduction) == 'mean'
            and not (self.use_sigmoid or self.use_mask)
            and self.class_weight is not None
            and ignore_index >= len(self.class_weight)
        ):
            is_valid = label != ignore_index
            weights = cls_score.new_tensor(self.class_weight).float()
            avg_factor = (weights[label * is_valid] * is_valid).sum()
        options = weight, avg_factor, reduction_override, ignore_index
        return super().forward(cls_score, label, *options, **kwargs)


@MODELS.register_module()
class FocalLoss(models.FocalLoss):
    """On a CPU, mmseg's takes one column of its one-hot targets, and fails."""

    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        *args: Any,
        **kwargs: Any,
    ) -> Tensor:
        if pred.is_cpu and target.ndim < pred.ndim:
            # It does take one-hot targets, but then ignores no pixel.
            is_valid = target != kwargs.get('ignore_index', 255)
            weight = is_valid if weight is None else is_valid * weight
            weight = weight.flatten()
            C = pred.shape[1]
            classes = torch.arange(C) if C > 1 else torch.tensor([1])
            target = (target[..., None] == classes).movedim(-1, 1).long()
        return super().forward(pred, target, weight, *args, **kwargs)


@MODELS.register_module()
class LovaszLoss(models.LovaszLoss):
    """For a wholly ignored crop, mmseg's is empty, and its mean NaN."""

    def forward(
        self, cls_score: Tensor, label: Tensor, *args: Any, **kwargs: Any
    ) -> Tensor:
        # mmseg would stack an ignored image's empty loss with the scalars.
        is_labelled = (label != kwargs.get('ignore_index', 255)).flatten(1)
        keep = is_labelled.any(1)
        if not keep.any():
            return 0 * cls_score.sum()
        loss = super().forward(cls_score[keep], label[keep], *args, **kwargs)
        is_mean = self.per_image and self.reduction == 'mean'
        return loss * keep.float().mean() if is_mean else loss


def fix_losses(model: nn.Module) -> None:
    """Turn each of these losses of mmseg into our subclass."""
    losses = CrossEntropyLoss, FocalLoss, LovaszLoss
    subclasses = {ours.__base__: ours for ours in losses}
    for module in model.modules():
        if ours := subclasses.get(type(module)):
            extend(module, ours)
