"""Decode heads: some of mmseg's at less cost, and DicAttnHead."""

from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn import ConvModule
from mmseg.models import CrossEntropyLoss, decode_heads
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.utils import SampleList
from torch import Tensor, nn

from mmdicattn.compat.patching import is_forked
from mmdicattn.layers import DicAttn2d
from mmdicattn.ops.rerouting import faster_products
from mmdicattn.registry import MODELS

from . import losses
from .areas import MatchAreasMixin
from .cross_entropy import enlarged_cross_entropy

_CROSS_ENTROPIES = CrossEntropyLoss, losses.CrossEntropyLoss
_EPS = torch.finfo(torch.float32).eps  # mmseg adds it to its counts.
_IS_FORK = is_forked('mmsegmentation')  # It never counts ignored pixels.


class FastLossMixin:
    """Computes softmax cross-entropy, and leaves other losses to mmseg."""

    def loss_by_feat(
        self: Any, seg_logits: Tensor, batch_data_samples: SampleList
    ) -> dict[str, Tensor]:
        criterion = self.loss_decode
        if seg_logits.shape[1] == 1:
            _check_one_output(criterion)
        if self.sampler is not None or not _is_plain_cross_entropy(criterion):
            return super().loss_by_feat(seg_logits, batch_data_samples)  # type: ignore[misc]

        labels = self._stack_batch_gt(batch_data_samples).squeeze(1)
        weights = _class_weights(criterion, seg_logits)
        total, predicted = enlarged_cross_entropy(
            seg_logits, labels, self.ignore_index, self.align_corners, weights
        )
        # Counts stay on the device: reading one would stall a GPU.
        valid = labels != self.ignore_index
        num_valid = valid.sum().to(total.dtype) + _EPS
        correct = ((predicted == labels) & valid).sum().view(1) + _EPS
        count = (
            num_valid if criterion.avg_non_ignore else labels.numel() + _EPS
        )
        if weights is not None:
            has_weight = (labels >= 0) & (labels < len(weights))
            only_valid = criterion.avg_non_ignore or _IS_FORK
            counted = valid if only_valid else has_weight
            count = (weights[labels * counted] * counted).sum() + _EPS
        return {
            criterion.loss_name: criterion.loss_weight * total / count,
            'acc_seg': 100 * correct / num_valid,
        }


def _check_one_output(criteria: Any) -> None:
    for x in criteria.modules():
        if type(x) not in _CROSS_ENTROPIES:
            continue
        has_several = x.class_weight is not None and len(x.class_weight) > 1
        if has_several or not x.use_sigmoid:
            raise ValueError(
                'With out_channels=1, CrossEntropyLoss needs use_sigmoid=True '
                "and at most one class_weight: the foreground's, divided by "
                "the background's."
            )


def _is_plain_cross_entropy(criterion: Any) -> bool:
    return (
        type(criterion) in _CROSS_ENTROPIES
        and not (criterion.use_sigmoid or criterion.use_mask)
        and criterion.reduction == 'mean'
    )


def _class_weights(criterion: Any, logits: Tensor) -> Tensor | None:
    if (weights := criterion.class_weight) is None:
        return None
    if len(weights) != logits.shape[1]:
        raise ValueError(
            f'class_weight has {len(weights)} values for {logits.shape[1]} '
            'classes. Give one for each.'
        )
    dtype = torch.promote_types(logits.dtype, torch.float32)
    weights = torch.as_tensor(weights, dtype=dtype)
    return weights.to(logits.device, non_blocking=True)


@MODELS.register_module()
class FCNHead(MatchAreasMixin, FastLossMixin, decode_heads.FCNHead):
    """mmseg's ``FCNHead``, with a cheaper loss and ``match_areas``."""


@MODELS.register_module()
class LightHamHead(FastLossMixin, decode_heads.LightHamHead):
    """SegNeXt's head, with a cheaper loss and the same arguments."""


@MODELS.register_module()
class SegformerHead(FastLossMixin, decode_heads.SegformerHead):
    """SegFormer's head, with a cheaper loss and the same arguments."""


@MODELS.register_module()
class SegmenterMaskTransformerHead(
    FastLossMixin, decode_heads.SegmenterMaskTransformerHead
):
    """mmseg's mask decoder, with fused attention and a cheaper loss.

    It takes the same arguments.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if self.num_classes < 2:
            raise ValueError(
                'The mask head normalises across the classes, so with one it '
                'learns nothing. Count the background as a class, and for '
                "two prefer the linear head, 'mmdicattn.FCNHead'."
            )
        use_fused_attention(self.layers)

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        with faster_products(inputs[0]):
            return super().forward(inputs)


def use_fused_attention(model: nn.Module) -> None:
    for module in model.modules():
        if isinstance(module, nn.MultiheadAttention):
            module.register_forward_pre_hook(_fuse, with_kwargs=True)


# Pickled mask heads refer to this hook by name.
def _fuse(
    module: nn.Module, args: Any, kwargs: dict[str, Any]
) -> tuple[Any, dict[str, Any]]:
    """mmcv discards the attention map, but asking for it prevents fusion."""
    return args, {'need_weights': False, **kwargs}


@MODELS.register_module()
class DicAttnHead(FastLossMixin, BaseDecodeHead):
    """``DicAttn2d`` between two 1x1 convolutions, then the classifier.

    Args:
        in_channels: Channels of one map, as for ``DAHead``, or of several,
            as for ``LightHamHead``. Those are resized to the first and joined.
        channels: The width at which Dic-Attn works.
        layer_args: Arguments of ``DicAttn``. Defaults to None.
        **kwargs: The other arguments of mmseg's ``BaseDecodeHead``.
    """

    def __init__(
        self,
        in_channels: int | Sequence[int],
        channels: int,
        *,
        layer_args: dict[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        needed = None if isinstance(in_channels, int) else 'resize_concat'
        if kwargs.setdefault('input_transform', needed) != needed:
            raise ValueError(
                f'With in_channels={in_channels}, input_transform must be '
                f'{needed!r} or left out, got {kwargs["input_transform"]!r}.'
            )
        super().__init__(in_channels, channels, **kwargs)
        self.conv_in = self._pointwise(self.in_channels)
        self.context = DicAttn2d(
            channels, zeros_init=False, **(layer_args or {})
        )
        self.conv_out = self._pointwise(channels)

    def _pointwise(self, in_channels: int) -> ConvModule:
        return ConvModule(
            in_channels,
            self.channels,
            kernel_size=1,
            conv_cfg=self.conv_cfg,
            norm_cfg=self.norm_cfg,
            act_cfg=self.act_cfg,
        )

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        x = self.conv_in(self._transform_inputs(inputs))
        return self.cls_seg(self.conv_out(self.context(x)))
