"""RVT's feed-forward branch, which also mixes neighbouring tokens."""

from torch import Tensor, nn


def as_map(x: Tensor, hw_shape: tuple[int, int]) -> Tensor:
    """View (B, H * W, C) tokens as (B, C, H, W)."""
    return x.unflatten(1, hw_shape).permute(0, 3, 1, 2)


def as_tokens(x: Tensor) -> Tensor:
    return x.permute(0, 2, 3, 1).flatten(1, 2)


class ConvMLP(nn.Module):
    """An MLP with BatchNorm, and a 3x3 depthwise convolution inside."""

    def __init__(self, embed_dims: int, hidden: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(embed_dims, hidden, 1),
            nn.BatchNorm2d(hidden),
            nn.GELU(),
            nn.Conv2d(hidden, hidden, 3, padding=1, groups=hidden),
            nn.BatchNorm2d(hidden),
            nn.GELU(),
            nn.Conv2d(hidden, embed_dims, 1),
            nn.BatchNorm2d(embed_dims),
        )

    def forward(self, x: Tensor, hw_shape: tuple[int, int]) -> Tensor:
        return as_tokens(self.layers(as_map(x, hw_shape)))
