"""Stems, which map images to (B, N, C) tokens and their grid (H, W).

Both round the grid up, so no pixel is dropped at any image size.
"""

import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmcv.cnn.bricks.transformer import PatchEmbed
from torch import Tensor, nn

from mmdicattn.ops.modes import holds_statically

from .recomputing import counts_batches_once


def pad_to_multiple(images: Tensor, step: int, value: float = 0) -> Tensor:
    """Pad (B, C, H, W) images at the bottom and the right."""
    # Nothing negative is divided: ONNX would round it towards zero.
    below, right = (
        (side + step - 1) // step * step - side for side in images.shape[2:]
    )
    if holds_statically(below + right == 0):
        return images
    return F.pad(images, (0, right, 0, below), value=value)


class PatchStem(PatchEmbed):
    """mmcv's PatchEmbed, with padding that exports for any image size."""

    def forward(self, images: Tensor) -> tuple[Tensor, tuple[int, int]]:
        patch_size = self.projection.stride[0]
        return super().forward(pad_to_multiple(images, patch_size))


class ConvStem(nn.Module):
    """3x3 convolutions that each halve the image and double the width."""

    def __init__(
        self, in_channels: int, embed_dims: int, patch_size: int, bias: bool
    ) -> None:
        super().__init__()
        depth = patch_size.bit_length() - 1
        if depth < 1 or patch_size != 2**depth:
            raise ValueError(
                "stem='conv' needs a patch_size of 2, 4, 8, 16, ..., "
                f'got {patch_size}.'
            )
        self.convs = nn.Sequential()
        for halvings in reversed(range(depth)):
            width = max(embed_dims >> halvings, 8)
            self.convs.append(
                ConvModule(
                    in_channels,
                    width,
                    kernel_size=3,
                    stride=2,
                    padding=1,
                    norm_cfg=dict(type='BN'),
                )
            )
            in_channels = width
        self.projection = nn.Conv2d(in_channels, embed_dims, 1, bias=bias)

    @counts_batches_once
    def forward(self, images: Tensor) -> tuple[Tensor, tuple[int, int]]:
        x = self.projection(self.convs(images))
        return x.flatten(2).transpose(1, 2), (x.shape[2], x.shape[3])


def build_stem(
    stem: str, in_channels: int, embed_dims: int, patch_size: int, bias: bool
) -> ConvStem | PatchStem:
    if stem == 'conv':
        return ConvStem(in_channels, embed_dims, patch_size, bias)
    if stem == 'patch':
        return PatchStem(
            in_channels,
            embed_dims,
            kernel_size=patch_size,
            stride=patch_size,
            padding=0,
            bias=bias,
        )
    raise ValueError(f"stem must be 'patch' or 'conv', got {stem!r}.")
