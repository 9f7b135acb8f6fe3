"""Attention over co-occurrent features, ACF (Zhang et al., 2019)."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdicattn.layers.self_attention import count_heads
from mmdicattn.registry import MODELS
from mmdicattn.validation import check_grid, valid_tokens

from .common import batch_norm, grid_tokens


@MODELS.register_module()
class ACFAttention(nn.Module):
    """Attend to the grid at half its resolution.

    Queries and keys share a projection. Tokens before the grid are queries
    and, without pooling, keys.

    Args:
        embed_dims: Channels of a token, C.
        num_heads: Defaults to one head for every 64 channels.
    """

    def __init__(self, embed_dims: int, num_heads: int | None = None) -> None:
        super().__init__()
        self.num_heads = count_heads(embed_dims, num_heads)
        self.embed_dims = C = embed_dims
        self.query_key = nn.Linear(C, C)
        self.value = nn.Linear(C, C)
        self.proj = nn.Linear(C, C, bias=False)
        self.norm = nn.BatchNorm1d(C)

    def forward(
        self,
        x: Tensor,
        hw_shape: tuple[int, int] | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Map (B, N, C) tokens to (B, N, C), with zeros at the padding."""
        x = valid_tokens(x, self.embed_dims, mask)
        H, W = check_grid(hw_shape, x.shape[1], 'ACFAttention')
        cells, keys = _pool(x, H, W, mask)
        q, k, v = (
            part.unflatten(2, (self.num_heads, -1)).transpose(1, 2)
            for part in (
                self.query_key(x),
                self.query_key(cells),
                self.value(cells),
            )
        )
        heads = F.scaled_dot_product_attention(q, k, v, attn_mask=keys)
        update = self.proj(heads.transpose(1, 2).flatten(2))
        return batch_norm(self.norm, update, mask)


def _pool(
    x: Tensor, H: int, W: int, mask: Tensor | None
) -> tuple[Tensor, Tensor | None]:
    """Average the valid tokens of 3 x 3 cells, and say which cells count."""

    def average(tokens: Tensor) -> Tensor:
        grid = F.pad(tokens.unflatten(1, (H, W)), (0, 0, 1, 1, 1, 1))
        return F.avg_pool2d(grid.permute(0, 3, 1, 2), 3, 2).flatten(2).mT

    num_prefix = x.shape[1] - H * W
    grid, valid = grid_tokens(x, mask, H * W)
    present = x.new_ones(1, H * W) if valid is None else valid.to(x.dtype)
    cells = average(grid) / average(present[..., None]).clamp(min=1 / 9)
    if num_prefix:
        cells = torch.cat([x[:, :num_prefix], cells], 1)
    if mask is None:
        return cells, None
    # A cell counts if its centre does, so padding an image adds no cells.
    centres = mask[:, num_prefix:].unflatten(1, (H, W))[:, ::2, ::2]
    keys = torch.cat([mask[:, :num_prefix], centres.flatten(1)], 1)
    keys = keys | ~keys.any(1, keepdim=True)  # torch 2.1 gives NaN for none.
    return cells, keys[:, None, None]
