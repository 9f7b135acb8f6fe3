"""The robust vision transformer (Mao et al., 2022)."""

import math
import warnings
from collections.abc import Sequence
from itertools import accumulate, pairwise

import torch
from torch import Tensor, nn

from mmdicattn.compat.pretrained import CheckedModule
from mmdicattn.ops.modes import holds_statically
from mmdicattn.registry import MODELS
from mmdicattn.validation import check_counts, check_drop_path, check_images

from .block import (
    DIC_ATTN,
    Block,
    Cfg,
    as_map,
    as_tokens,
    per_block,
    solve_blocks,
)
from .recomputing import counts_batches_once

_STEM_CHANNELS = 32
_SMALLEST_SIDE = 15  # The stem makes no token of a smaller image.


@MODELS.register_module()
class RVT(CheckedModule):
    """A classifier's backbone, whose token mixer is chosen by the config.

    The defaults are RVT-Ti's sizes. The stem has a stride of 16, and each
    later stage halves the grid. There is no class token, and no positions.

    Args:
        embed_dims: The width of each stage. Defaults to (192, 384).
        depths: The blocks in each stage. Defaults to (10, 2).
        head_dims: A mixer that takes ``num_heads`` gets one for this many
            channels, unless its config sets it. Defaults to 32.
        attn_cfg: The token mixer of every block, or a list with one for each
            block. None leaves the mixer out. Defaults to Dic-Attn.
        drop_path_rate: Stochastic depth; block i of n, counted from 0, gets
            i / n of it. Defaults to 0.
        in_channels: Defaults to 3.
        init_cfg: mmengine's initialisation config. Defaults to None.

    Example:
        >>> backbone = RVT(embed_dims=(32, 64), depths=(1, 1))
        >>> backbone(torch.randn(2, 3, 224, 224))[0].shape
        torch.Size([2, 64])
    """

    def __init__(
        self,
        embed_dims: Sequence[int] = (192, 384),
        depths: Sequence[int] = (10, 2),
        head_dims: int = 32,
        attn_cfg: Cfg | Sequence[Cfg | None] | None = DIC_ATTN,
        drop_path_rate: float = 0.0,
        in_channels: int = 3,
        init_cfg: Cfg | Sequence[Cfg] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        _check_stages(embed_dims, depths)
        check_counts(head_dims=head_dims, in_channels=in_channels)
        check_drop_path(drop_path_rate)
        self.in_channels = in_channels
        self._stages = list(pairwise([0, *accumulate(depths)]))
        widths = [
            width
            for width, depth in zip(embed_dims, depths, strict=True)
            for _ in range(depth)
        ]
        mixers = per_block(attn_cfg, len(widths), 'sum(depths)')

        # The stem, and then the downsampling before each later stage.
        self.entries = nn.ModuleList([_stem(in_channels, embed_dims[0])])
        self.entries.extend(
            _downsample(*pair) for pair in pairwise(embed_dims)
        )
        self.layers = nn.ModuleList(
            Block(
                width,
                4 * width,
                mixers[index],
                norm_cfg=dict(type='LN', eps=1e-6),
                drop_rate=0.0,
                drop_path_rate=drop_path_rate * index / len(widths),
                with_cp=False,
                index=index,
                num_heads=max(width // head_dims, 1),
                conv_mlp=True,
            )
            for index, width in enumerate(widths)
        )
        self.norm = nn.LayerNorm(embed_dims[-1], eps=1e-6)

    @counts_batches_once
    def forward(self, images: Tensor) -> tuple[Tensor]:
        """Return the normalised mean of the last tokens, (B, C), in a tuple.

        RVT normalises after it pools, so the classifier takes no neck.
        """
        check_images(images, self.in_channels)
        height, width = images.shape[2:]
        if holds_statically(height < _SMALLEST_SIDE) or holds_statically(
            width < _SMALLEST_SIDE
        ):
            raise ValueError(
                f"RVT's stem makes no token of {height}x{width} pixels. "
                'Resize the images, as its configs do to 224x224.'
            )
        # The stem is faster in this memory format.
        x = images.contiguous(memory_format=torch.channels_last)
        solves = solve_blocks(list(self.layers))
        for entry, span in zip(self.entries, self._stages, strict=True):
            x = entry(x)
            grid, tokens = (x.shape[2], x.shape[3]), as_tokens(x)
            for index in range(*span):
                tokens = self.layers[index](tokens, grid, **solves[index])
            x = as_map(tokens, grid)
        if holds_statically(tokens.shape[1] == 1):
            warnings.warn(
                f"At {height}x{width} pixels RVT's last stage has a single "
                'token, so its attention mixes nothing. Resize the images, '
                'as its configs do to 224x224.',
                stacklevel=1,
            )
        return (self.norm(tokens.mean(1)),)


def _stem(in_channels: int, embed_dims: int) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(in_channels, _STEM_CHANNELS, 7, stride=2, padding=2),
        nn.BatchNorm2d(_STEM_CHANNELS),
        nn.MaxPool2d(3, stride=2, padding=1),
        nn.Conv2d(_STEM_CHANNELS, embed_dims, 4, stride=4),
    )


def _downsample(in_channels: int, out_channels: int) -> nn.Module:
    """Halve the grid, with as many groups as the two widths allow."""
    groups = math.gcd(in_channels, out_channels)
    return nn.Conv2d(
        in_channels, out_channels, 3, stride=2, padding=1, groups=groups
    )


def _check_stages(embed_dims: Sequence[int], depths: Sequence[int]) -> None:
    listed = all(isinstance(x, list | tuple) for x in (embed_dims, depths))
    if not (listed and len(embed_dims) == len(depths) > 0):
        raise ValueError(
            'embed_dims and depths must each list one number for every '
            f'stage, such as (192, 384) and (10, 2), got {embed_dims!r} and '
            f'{depths!r}.'
        )
    for width, depth in zip(embed_dims, depths, strict=True):
        check_counts(embed_dims=width, depths=depth)
