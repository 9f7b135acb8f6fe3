"""A convolution and its norm, which become one operator at inference."""

from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.utils import fuse_conv_bn_weights

from mmdicattn.layers.cache import WeightCache
from mmdicattn.ops.modes import compute_dtype, is_eager, is_intercepted

from .block import Cfg
from .recomputing import counts_batches_once


def map_norm(norm_cfg: Cfg, channels: int) -> nn.Module:
    """Build a norm for (B, C, H, W) maps."""
    norm = build_norm_layer(dict(norm_cfg), channels)[1]
    if type(norm) is nn.LayerNorm:
        raise ValueError(
            f'norm_cfg={dict(norm_cfg)} would normalise the last axis of a '
            "map, its width. Use 'BN', 'SyncBN' or 'GN'."
        )
    return norm


class ConvNorm(nn.Module):
    """A convolution that pads to keep the size, a norm, and perhaps a ReLU."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        norm_cfg: Cfg,
        kernel_size: int = 1,
        stride: int = 1,
        groups: int = 1,
        relu: bool = False,
    ) -> None:
        super().__init__()
        self.conv = nn.Conv2d(
            in_channels,
            out_channels,
            kernel_size,
            stride,
            padding=kernel_size // 2,
            groups=groups,
            bias=False,
        )
        self.norm = map_norm(norm_cfg, out_channels)
        self.relu, self._cache = relu, WeightCache()

    @counts_batches_once
    def forward(self, x: Tensor) -> Tensor:
        if weights := self._weights_to_fold(x):
            settings = self.norm.eps, compute_dtype(weights[0])
            folded = self._cache.get(_fold, weights, settings)
            x = self.conv._conv_forward(x, *folded)
        else:
            if self.norm.training:  # Its statistics change without a trace.
                self._cache.clear()
            x = self.norm(self.conv(x))
        return x.relu_() if self.relu else x

    def _weights_to_fold(self, x: Tensor) -> list[Any]:
        """Return none if gradients, a tracer or a hook need both modules."""
        conv, norm = self.conv, self.norm
        if norm.training or torch.is_grad_enabled() or not is_eager(x):
            return []
        if type(conv) is not nn.Conv2d or not isinstance(norm, _BatchNorm):
            return []
        if any(m._forward_hooks or is_intercepted(m) for m in (conv, norm)):
            return []
        weights = [conv.weight, norm.running_mean, norm.running_var]
        weights += [norm.weight, norm.bias]
        # Tensors made in inference mode do not count their changes.
        is_plain = all(w is not None and not w.is_inference() for w in weights)
        return weights if is_plain else []

    def train(self, mode: bool = True) -> 'ConvNorm':
        # An EMA swap writes through .data, which leaves no other trace.
        self._cache.clear()
        return super().train(mode)


def depthwise(channels: int, norm_cfg: Cfg, stride: int = 1) -> ConvNorm:
    return ConvNorm(channels, channels, norm_cfg, 3, stride, groups=channels)


def _fold(*arguments: Any) -> list[Tensor]:
    weight, mean, variance, scale, shift, eps, dtype = arguments
    folded = fuse_conv_bn_weights(
        weight, None, mean, variance, eps, scale, shift
    )
    return [x.to(dtype) for x in folded]
