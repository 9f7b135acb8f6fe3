"""The light decode head of the pyramid and of pretrained encoders."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import torch
import torch.nn.functional as F
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from torch import Tensor, nn

from mmdicattn.layers import DicAttn
from mmdicattn.models.block import Cfg, solve_blocks
from mmdicattn.models.conv_norm import ConvNorm, depthwise
from mmdicattn.models.pyramid import BATCH_NORM, RIDGE, PyramidBlock
from mmdicattn.registry import MODELS
from mmdicattn.validation import check_choice, check_counts

from .areas import MatchAreasMixin
from .heads import FastLossMixin


@MODELS.register_module()
class PyramidHead(MatchAreasMixin, FastLossMixin, BaseDecodeHead):
    """Adds each map to the next finer one, and classifies the finest.

    A map keeps its own width, so that the large ones stay narrow and cheap.

    Args:
        in_channels: The maps' widths, from fine to coarse.
        channels: Narrower maps are widened to this.
        stem_channels: If the first input is the image, the widths of the
            convolutions of stride 2 that restore its detail.
        num_fine: So many of the last of them each give a map. Defaults to 1.
        num_coarse: So many of the last maps are first summed into one, which
            goes through blocks like the pyramid's. Defaults to 0.
        embed_dims: The width of that sum. Defaults to 96.
        num_blocks: Defaults to 2.
        attn_cfg: Their token mixer, or None. Defaults to ridge Dic-Attn.
        box: In eval mode, Dic-Attn attends within this (height, width) of
            tokens, such as a training crop's. Defaults to the whole image.
        **kwargs: ``match_areas``, and the other arguments of mmseg's
            ``BaseDecodeHead``. By default it reads the first maps, with
            BatchNorm and no dropout.
    """

    stem: Any  # These are absent if unused, also in old pickles.
    context: Any

    def __init__(
        self,
        in_channels: Sequence[int],
        channels: int,
        stem_channels: Sequence[int] = (),
        num_fine: int = 1,
        num_coarse: int = 0,
        embed_dims: int = 96,
        num_blocks: int = 2,
        attn_cfg: Cfg | None = RIDGE,
        box: Sequence[int] | None = None,
        **kwargs: Any,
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
        in_channels = list(in_channels)
        if num_coarse not in range(len(in_channels)):
            raise ValueError(
                f'num_coarse must be from 0 to {len(in_channels) - 1}, which '
                f'leaves a finer map, got {num_coarse!r}.'
            )
        if stem_channels:
            check_choice(
                'num_fine', num_fine, range(1, len(stem_channels) + 1)
            )
            self.stem, self.num_fine = nn.ModuleList(), num_fine
            for C, wider in pairwise([in_channels[0], *stem_channels]):
                self.stem.append(
                    ConvNorm(C, wider, norm, 3, stride=2, relu=True)
                )
            in_channels[:1] = stem_channels[-num_fine:]
        if num_coarse:
            coarse = in_channels[-num_coarse:]
            self.context = CoarseMixer(
                coarse, embed_dims, num_blocks, attn_cfg, norm
            )
            in_channels[-num_coarse:] = [embed_dims]
        if box is not None:
            height, width = box
            check_counts(box_height=height, box_width=width)
            for layer in self.modules():
                if isinstance(layer, DicAttn):
                    layer.box = height, width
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
        maps = self._transform_inputs(inputs)
        if hasattr(self, 'stem'):
            fine = [maps[0].contiguous(memory_format=torch.channels_last)]
            for conv in self.stem:
                fine.append(conv(fine[-1]))
            maps[:1] = fine[-self.num_fine :]
        if hasattr(self, 'context'):
            count = len(self.context.projections)
            maps[-count:] = [self.context(maps[-count:])]
        x = maps.pop()
        for i in reversed(range(len(maps))):
            x = F.interpolate(
                self.reductions[i](x),
                maps[i].shape[2:],
                mode='bilinear',
                align_corners=self.align_corners,
            )
            x = self.fusions[i](x + self.laterals[i](maps[i]))
        return self.cls_seg(x)


class CoarseMixer(nn.Module):
    """Sums coarse maps at the first one's size, and mixes their tokens."""

    def __init__(
        self,
        in_channels: Sequence[int],
        embed_dims: int,
        num_blocks: int,
        attn_cfg: Cfg | None,
        norm_cfg: Cfg,
    ) -> None:
        super().__init__()
        check_counts(embed_dims=embed_dims, num_blocks=num_blocks)
        self.projections = nn.ModuleList(
            ConvNorm(C, embed_dims, norm_cfg) for C in in_channels
        )
        self.blocks = nn.ModuleList(
            PyramidBlock(
                embed_dims, 2 * embed_dims, attn_cfg, norm_cfg, 0, False, i
            )
            for i in range(num_blocks)
        )

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        x, *others = (
            project(one.contiguous(memory_format=torch.channels_last))
            for project, one in zip(self.projections, maps, strict=True)
        )
        for other in others:
            x = x + F.interpolate(other, x.shape[2:], mode='bilinear')
        blocks = list(self.blocks)
        for index, solved in enumerate(solve_blocks(blocks, PyramidBlock)):
            x = blocks[index](x, **solved)
        return x
