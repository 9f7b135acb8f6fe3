"""The pre-norm transformer block, around any token mixer."""

import inspect
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from types import MappingProxyType
from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from mmcv.cnn.bricks import DropPath
from mmcv.cnn.bricks.scale import LayerScale
from mmcv.cnn.bricks.transformer import FFN
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from mmdicattn.layers import DicAttn
from mmdicattn.layers.solving import solve_layers
from mmdicattn.ops.dic_attn import Solved
from mmdicattn.ops.modes import is_intercepted
from mmdicattn.ops.rerouting import faster_products
from mmdicattn.registry import MODELS

from .recomputing import counts_batches_once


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


Cfg = Mapping[str, Any]
DIC_ATTN = MappingProxyType(dict(type='mmdicattn.DicAttn'))


def per_block(
    attn_cfg: Cfg | Sequence[Cfg | None] | None, count: int, count_name: str
) -> Sequence[Any]:
    if not isinstance(attn_cfg, list | tuple):
        return [attn_cfg] * count
    if len(attn_cfg) != count:
        raise ValueError(
            f'attn_cfg lists {len(attn_cfg)} mixers for {count_name}={count}. '
            'Give one for each block, or a single dict for all.'
        )
    return attn_cfg


def build_mixer(
    attn_cfg: Cfg,
    embed_dims: int,
    index: int = 0,
    num_heads: int | None = None,
) -> nn.Module:
    kind = attn_cfg.get('type') if isinstance(attn_cfg, Mapping) else None
    if kind is None or (isinstance(kind, str) and MODELS.get(kind) is None):
        raise ValueError(
            f'attn_cfg={attn_cfg!r} names no token mixer. Use '
            "dict(type='mmdicattn.DicAttn'), "
            "dict(type='mmdicattn.SelfAttention'), one of mmdicattn.peers, "
            'or None.'
        )
    mixer = MODELS.get(kind) if isinstance(kind, str) else kind
    defaults = dict(embed_dims=embed_dims)
    parameters = inspect.signature(mixer).parameters
    # Some mixers alternate between blocks, as shifted windows do.
    if 'block_index' in parameters:
        defaults.update(block_index=index)
    if 'num_heads' in parameters and num_heads is not None:
        defaults.update(num_heads=num_heads)
    return MODELS.build({**attn_cfg, 'type': mixer}, default_args=defaults)


def mixer_products(mixer: nn.Module, x: Tensor) -> AbstractContextManager[Any]:
    """Give a rival the library of products that Dic-Attn calls by itself."""
    return nullcontext() if isinstance(mixer, DicAttn) else faster_products(x)


class _MLP(FFN):
    """mmcv's FFN, without the decorator that older torch cannot trace."""

    def forward(self, x: Tensor) -> Tensor:
        return self.layers(x)


def _layer_scale(embed_dims: int, init: float) -> nn.Module:
    return LayerScale(embed_dims, scale=init) if init > 0 else nn.Identity()


class Block(nn.Module):
    """``x + mixer(norm(x))`` and then ``x + mlp(norm(x))``."""

    conv_mlp = False  # The default for old pickles, which lack it.

    def __init__(
        self,
        embed_dims: int,
        feedforward_channels: int,
        attn_cfg: Cfg | None,
        norm_cfg: Cfg,
        drop_rate: float,
        drop_path_rate: float,
        with_cp: bool,
        index: int,
        layer_scale: float = 0.0,
        num_heads: int | None = None,
        conv_mlp: bool = False,
    ) -> None:
        super().__init__()
        self.with_cp, self.conv_mlp = with_cp, conv_mlp
        self.attn: nn.Module | None = None
        if attn_cfg is not None:
            self.ln1 = build_norm_layer(dict(norm_cfg), embed_dims)[1]
            self.attn = build_mixer(attn_cfg, embed_dims, index, num_heads)
            self.gamma1 = _layer_scale(embed_dims, layer_scale)
        self.ln2 = build_norm_layer(dict(norm_cfg), embed_dims)[1]
        self.ffn = (
            ConvMLP(embed_dims, feedforward_channels)
            if conv_mlp
            else _MLP(
                embed_dims,
                feedforward_channels,
                act_cfg=dict(type='GELU'),
                ffn_drop=drop_rate,
                add_identity=False,
            )
        )
        self.gamma2 = _layer_scale(embed_dims, layer_scale)
        self.drop = nn.Dropout(drop_rate)
        self.drop_path = DropPath(drop_path_rate)

    def forward(
        self,
        x: Tensor,
        hw_shape: tuple[int, int] | None,
        solved: Solved | None = None,
    ) -> Tensor:
        if self.with_cp and torch.is_grad_enabled():
            return checkpoint(
                self._forward, x, hw_shape, solved, use_reentrant=False
            )
        return self._forward(x, hw_shape, solved)

    @counts_batches_once
    def _forward(
        self,
        x: Tensor,
        hw_shape: tuple[int, int] | None,
        solved: Solved | None,
    ) -> Tensor:
        if self.attn is not None:
            kwargs = {} if solved is None else {'_solved': solved}
            with mixer_products(self.attn, x):
                mixed = self.attn(self.ln1(x), hw_shape, **kwargs)
            x = x + self.drop_path(self.drop(self.gamma1(mixed)))
        grid = [hw_shape] if self.conv_mlp else []
        with faster_products(x):
            update = self.ffn(self.ln2(x), *grid)
        return x + self.drop_path(self.gamma2(update))


def solve_blocks(
    blocks: Sequence[Any], kind: Any = Block
) -> list[dict[str, Solved]]:
    """Run the blocks' solves in one batch, and return each one's kwargs."""
    batched = [
        i for i, block in enumerate(blocks) if _can_batch_solve(block, kind)
    ]
    solves = solve_layers([blocks[index].attn for index in batched])
    kwargs: list[dict[str, Solved]] = [{} for _ in blocks]
    for index, solved in zip(batched, solves, strict=True):
        kwargs[index] = dict(solved=solved)
    return kwargs


def _can_batch_solve(block: Any, kind: Any) -> bool:
    """Subclassed, wrapped, hooked or sharded layers solve for themselves."""
    if type(block) is not kind or type(block.attn) is not DicAttn:
        return False
    return (
        not (is_intercepted(block) or is_intercepted(block.attn))
        and all(type(w) is nn.Parameter for w in block.attn._weights())
        and block.attn.dictionary.ndim == 2  # FSDP flattens it.
    )
