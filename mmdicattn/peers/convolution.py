"""Convolutions of Dic-Attn's cost, as a control."""

import torch.nn.functional as F
from torch import Tensor, nn

from mmdicattn.registry import MODELS
from mmdicattn.validation import check_counts, check_grid, valid_tokens

from .common import prepend_mean


@MODELS.register_module()
class ConvMixer(nn.Module):
    """A 3x3 depthwise convolution, then two 1x1 with a GELU between.

    It has the weights and the products of ridge Dic-Attn, and sees only a
    token's neighbours. Tokens before the grid get its mean update.

    Args:
        embed_dims: Channels of a token, C.
    """

    def __init__(self, embed_dims: int) -> None:
        super().__init__()
        check_counts(embed_dims=embed_dims)
        self.embed_dims = C = embed_dims
        self.depthwise = nn.Conv2d(C, C, 3, padding=1, groups=C, bias=False)
        self.hidden, self.proj = nn.Linear(C, C), nn.Linear(C, C)

    def forward(
        self,
        x: Tensor,
        hw_shape: tuple[int, int] | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Map (B, N, C) tokens to (B, N, C), with zeros at the padding."""
        x = valid_tokens(x, self.embed_dims, mask)
        H, W = check_grid(hw_shape, x.shape[1], 'ConvMixer')
        grid = x[:, -H * W :].unflatten(1, (H, W)).permute(0, 3, 1, 2)
        mixed = self.depthwise(grid).permute(0, 2, 3, 1).flatten(1, 2)
        update = self.proj(F.gelu(self.hidden(mixed)))
        return prepend_mean(update, x.shape[1], mask)
