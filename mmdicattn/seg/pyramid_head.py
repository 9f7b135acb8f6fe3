"""The light decode head of the pyramid."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch.nn.functional as F
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn

from mmdicattn.models.conv_norm import ConvNorm, depthwise
from mmdicattn.models.pyramid import BATCH_NORM
from mmdicattn.registry import MODELS

from .areas import MatchAreasMixin
from .heads import FastLossMixin


@MODELS.register_module()
class PyramidHead(MatchAreasMixin, FastLossMixin, BaseDecodeHead):
    """Adds each map to the next finer one, and classifies the finest.

    A map keeps its own width, so that the large ones stay narrow and cheap.

    Args:
        in_channels: The maps' widths, from fine to coarse.
        channels: Narrower maps are widened to this.
        **kwargs: ``match_areas``, and the other arguments of mmseg's
            ``BaseDecodeHead``. By default it reads the first maps, with
            BatchNorm and no dropout.
    """

    def __init__(
        self, in_channels: Sequence[int], channels: int, **kwargs: Any
    ) -> None:
        if isinstance(in_channels, int) or len(in_channels) < 2:
            raise ValueError(
                'PyramidHead joins several maps, so in_channels lists their '
                f'widths, got {in_channels!r}. For one, use FCNHead.'
            )
        defaults: dict[str, Any] = dict(
            in_index=list(range(len(in_channels))),
            input_transform='multiple_select',
            norm_cfg=dict(BATCH_NORM),
            dropout_ratio=0.0,
            init_cfg=None,
        )
        super().__init__(in_channels, channels, **defaults | kwargs)
        norm = self.norm_cfg
        if not norm or self.conv_cfg or self.act_cfg != dict(type='ReLU'):
            raise ValueError(
                'PyramidHead has plain convolutions, each with a norm, and '
                'ReLU. Give it a norm_cfg, and no conv_cfg or act_cfg.'
            )
        widths = [max(C, channels) for C in in_channels[:-1]]
        self.laterals = nn.ModuleList(
            nn.Identity() if channels <= C else ConvNorm(C, channels, norm)
            for C in in_channels[:-1]
        )
        self.reductions = nn.ModuleList(
            ConvNorm(coarse, fine, norm)
            for fine, coarse in pairwise([*widths, in_channels[-1]])
        )
        self.fusions = nn.ModuleList(
            [ConvNorm(widths[0], channels, norm, relu=True)]
        )
        self.fusions.extend(
            nn.Sequential(depthwise(C, norm), ConvNorm(C, C, norm, relu=True))
            for C in widths[1:]
        )

    def forward(self, inputs: Sequence[Tensor]) -> Tensor:
        *maps, x = self._transform_inputs(inputs)
        for i in reversed(range(len(maps))):
            x = F.interpolate(
                self.reductions[i](x),
                maps[i].shape[2:],
                mode='bilinear',
                align_corners=self.align_corners,
            )
            x = self.fusions[i](x + self.laterals[i](maps[i]))
        return self.cls_seg(x)
