"""The pre-norm transformer block, around any token mixer."""

from collections.abc import Mapping
from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from mmcv.cnn.bricks import DropPath
from mmcv.cnn.bricks.transformer import FFN
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from ..layers import DicAttn
from ..registry import MODELS

Cfg = Mapping[str, Any]


def build_mixer(attn_cfg: Cfg, embed_dims: int) -> nn.Module:
    kind = attn_cfg.get('type') if isinstance(attn_cfg, Mapping) else None
    if kind is None or (isinstance(kind, str) and MODELS.get(kind) is None):
        raise ValueError(
            f'attn_cfg={attn_cfg!r} names no token mixer. Use '
            "dict(type='mmdicattn.DicAttn'), "
            "dict(type='mmdicattn.SelfAttention') or None."
        )
    mixer = MODELS.get(kind) if isinstance(kind, str) else kind
    cfg = {**attn_cfg, 'type': mixer}
    return MODELS.build(cfg, default_args=dict(embed_dims=embed_dims))


class Block(nn.Module):
    """``x + mixer(norm(x))`` and then ``x + mlp(norm(x))``."""

    def __init__(
        self,
        embed_dims: int,
        feedforward_channels: int,
        attn_cfg: Cfg | None,
        norm_cfg: Cfg,
        drop_rate: float,
        drop_path_rate: float,
        with_cp: bool,
    ) -> None:
        super().__init__()
        self.with_cp = with_cp
        self.attn: nn.Module | None = None
        if attn_cfg is not None:
            self.ln1 = build_norm_layer(dict(norm_cfg), embed_dims)[1]
            self.attn = build_mixer(attn_cfg, embed_dims)
        self.ln2 = build_norm_layer(dict(norm_cfg), embed_dims)[1]
        self.ffn = FFN(
            embed_dims,
            feedforward_channels,
            act_cfg=dict(type='GELU'),
            ffn_drop=drop_rate,
            add_identity=False,
        )
        self.drop = nn.Dropout(drop_rate)
        self.drop_path = DropPath(drop_path_rate)

    def forward(self, x: Tensor, hw_shape: tuple[int, int]) -> Tensor:
        if not (self.with_cp and torch.is_grad_enabled()):
            return self._forward(x, hw_shape)
        # Solved out here, so that the backward pass does not solve again.
        kept = {}
        if isinstance(self.attn, DicAttn):
            kept['_solved'] = self.attn._solved()
        return checkpoint(
            self._forward, x, hw_shape, kept, use_reentrant=False
        )

    def _forward(
        self, x: Tensor, hw_shape: tuple[int, int], kept: Cfg | None = None
    ) -> Tensor:
        if self.attn is not None:
            mixed = self.attn(self.ln1(x), hw_shape, **(kept or {}))
            x = x + self.drop_path(self.drop(mixed))
        return x + self.drop_path(self.ffn(self.ln2(x)))
