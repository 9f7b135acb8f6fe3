"""Dic-Attn over the pixels of a feature map."""

from typing import Any

from torch import Tensor, nn

from ..registry import MODELS
from ._checks import check_counts
from ._dic_attn import DicAttn


@MODELS.register_module()
class DicAttn2d(nn.Module):
    """``x + DicAttn(LayerNorm(x))``, with each pixel as a token.

    The norm and the residual are inside, as a ResNet gives its plugins
    neither.

    Args:
        in_channels: Channels of the map, C.
        **layer_args: The other arguments of ``DicAttn``.

    Example:
        >>> DicAttn2d(64, local=True)(torch.randn(2, 64, 7, 9)).shape
        torch.Size([2, 64, 7, 9])
    """

    _abbr_ = 'dic_attn'  # Its name in a ResNet's block.

    def __init__(self, in_channels: int, **layer_args: Any) -> None:
        super().__init__()
        check_counts(in_channels=in_channels)
        self.in_channels = in_channels
        self.norm = nn.LayerNorm(in_channels)
        self.dic_attn = DicAttn(in_channels, **layer_args)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) to (B, C, H, W)."""
        if x.ndim != 4 or x.shape[1] != self.in_channels:
            raise ValueError(
                f'Expected a map of shape (B, {self.in_channels}, H, W), but '
                f'got {tuple(x.shape)}. For tokens, use DicAttn.'
            )
        B, C, H, W = x.shape
        mixed = self.dic_attn(self.norm(x.flatten(2).mT), (H, W))
        return x + mixed.reshape(B, H, W, C).permute(0, 3, 1, 2)
