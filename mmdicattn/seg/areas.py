"""Keeping each class's predicted area near its true one.

Class weights and balanced crops help a rare class to be learned, but make the
model predict too much of it. An offset to each class's logit takes that back.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.dist import all_reduce
from mmseg.utils import SampleList
from torch import Tensor, nn

from mmdicattn.inference.logits import best_class

_RATE, _MOMENTUM = 0.05, 0.02
_MAX_LOGITS = 2**18  # That are sampled from a batch.


class AreaOffsets(nn.Module):
    """Offsets that training adjusts, and that apply only in eval mode."""

    offsets: Tensor
    areas: Tensor  # The running mean of true plus predicted pixels.

    def __init__(self, num_classes: int) -> None:
        super().__init__()
        self.register_buffer('offsets', torch.zeros(num_classes))
        self.register_buffer('areas', torch.zeros(num_classes))

    def forward(self, logits: Tensor) -> Tensor:
        return (
            logits if self.training else logits + self.offsets[:, None, None]
        )

    @torch.no_grad()
    def update(self, logits: Tensor, labels: Tensor, ignored: int) -> None:
        """Compare (B, K, h, w) logits with (B, H, W) labels, in a sample."""
        (B, K, *_), (H, W) = logits.shape, labels.shape[1:]
        step = math.isqrt(B * K * H * W // _MAX_LOGITS) | 1  # Off any grid.
        y, x = (
            (2 * torch.arange(0, side, step, device=labels.device) + 1) / side
            for side in (H, W)
        )
        grid = torch.stack(torch.meshgrid(x, y, indexing='xy'), -1) - 1
        sampled = F.grid_sample(
            logits.float() + self.offsets[:, None, None],
            grid.expand(B, -1, -1, -1),
            padding_mode='border',
            align_corners=False,
        )
        labels = labels[:, ::step, ::step].flatten()
        weights = (labels != ignored).float()
        counts = [
            torch.zeros_like(self.areas).index_add_(0, index, weights)
            for index in (
                labels.clamp(0, K - 1),
                best_class(sampled)[1].flatten(),
            )
        ]
        all_reduce(total := torch.stack(counts))  # One model on every rank.
        true, predicted = total
        self.areas.lerp_(true + predicted, _MOMENTUM)
        error = (true - predicted) / self.areas.clamp(min=1)
        self.offsets += _RATE * error.clamp(-4, 4)


class MatchAreasMixin:
    """Gives a decode head the argument ``match_areas``, by default False."""

    area_offsets: Any  # Absent without it, also in old pickles.

    def __init__(
        self: Any, *args: Any, match_areas: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)  # type: ignore[misc]
        if match_areas and self.out_channels > 1:
            self.area_offsets = AreaOffsets(self.out_channels)

    def cls_seg(self, features: Tensor) -> Tensor:
        logits = super().cls_seg(features)  # type: ignore[misc]
        has_offsets = hasattr(self, 'area_offsets')
        return self.area_offsets(logits) if has_offsets else logits

    def loss_by_feat(
        self: Any, seg_logits: Tensor, batch_data_samples: SampleList
    ) -> dict[str, Tensor]:
        if self.training and hasattr(self, 'area_offsets'):
            labels = self._stack_batch_gt(batch_data_samples).squeeze(1)
            self.area_offsets.update(seg_logits, labels, self.ignore_index)
        return super().loss_by_feat(seg_logits, batch_data_samples)  # type: ignore[misc]
