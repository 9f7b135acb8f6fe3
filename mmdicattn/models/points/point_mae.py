"""The encoder of Point-MAE (Pang et al., 2022) and of Point-BERT."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdicattn.models.block import (
    DIC_ATTN,
    Block,
    Cfg,
    per_block,
    solve_blocks,
)
from mmdicattn.models.recomputing import counts_batches_once
from mmdicattn.registry import MODELS
from mmdicattn.validation import check_counts, check_drop_path, check_flags

from .backbone import (
    PerPoint,
    PointBackbone,
    Stage,
    max_pool,
    norm_and_relu,
    point_mlp,
)


class _PatchEmbed(nn.Module):
    """A small PointNet, from (B, G, k, 3) patches to (B, G, C) tokens."""

    def __init__(self, embed_dims: int) -> None:
        super().__init__()
        width = max(embed_dims // 3, 1)
        self.first = PerPoint(
            *point_mlp(3, width, bias=True), nn.Linear(width, 2 * width)
        )
        self.join = nn.Linear(4 * width, 4 * width)
        self.last = PerPoint(
            *norm_and_relu(4 * width), nn.Linear(4 * width, embed_dims)
        )

    def forward(self, patches: Tensor) -> Tensor:
        x = self.first(patches)
        # This is join(cat([maximum, point])), projecting the maximum once.
        on_patch, on_point = self.join.weight.chunk(2, 1)
        shared = F.linear(max_pool(x), on_patch, self.join.bias)[:, :, None]
        return max_pool(self.last(F.linear(x, on_point) + shared))


class PointTransformer(nn.Module):
    """Blocks that each add the position embedding to their input."""

    def __init__(
        self,
        embed_dims: int,
        mixers: Sequence[Cfg | None],
        drop_path_rate: float,
        with_cp: bool = False,
    ) -> None:
        super().__init__()
        C, hidden = embed_dims, max(embed_dims // 3, 1)
        self.position = nn.Sequential(
            nn.Linear(3, hidden), nn.GELU(), nn.Linear(hidden, C)
        )
        rates = torch.linspace(0, drop_path_rate, len(mixers), device='cpu')
        self.layers = nn.ModuleList(
            Block(C, 4 * C, cfg, dict(type='LN'), 0, float(rate), with_cp, i)
            for i, (cfg, rate) in enumerate(zip(mixers, rates, strict=True))
        )
        self.norm = nn.LayerNorm(C)

    def forward(self, x: Tensor, positions: Tensor) -> Tensor:
        blocks = list(self.layers)
        for block, solved in zip(blocks, solve_blocks(blocks), strict=True):
            x = block(x + positions, None, **solved)
        return self.norm(x)


@MODELS.register_module()
class PointMAE(PointBackbone):
    """A transformer on patches of a cloud.

    Its feature is the class token beside the maximum over the patches, so
    it has 2 x ``embed_dims``.

    Args:
        embed_dims: Channels of a token. Defaults to 384.
        num_layers: Blocks. Defaults to 12.
        num_centres: Patches. Defaults to 64.
        num_neighbours: Points in a patch. Defaults to 32.
        attn_cfg: The token mixer, None for none, or a list with one for
            each block. Defaults to Dic-Attn.
        drop_path_rate: That of the last block. Defaults to 0.1.
        with_cls_token: Without it, as in pre-training, the feature is the
            maximum alone. Defaults to True.
        with_cp: Recompute each block in the backward pass, to save memory.
            Defaults to False.
        init_cfg: mmengine's initialisation config.
    """

    def __init__(
        self,
        embed_dims: int = 384,
        num_layers: int = 12,
        num_centres: int = 64,
        num_neighbours: int = 32,
        attn_cfg: Cfg | Sequence[Cfg | None] | None = DIC_ATTN,
        drop_path_rate: float = 0.1,
        with_cls_token: bool = True,
        with_cp: bool = False,
        init_cfg: Cfg | None = None,
    ) -> None:
        super().__init__([Stage(num_centres, num_neighbours)], init_cfg)
        check_counts(
            embed_dims=embed_dims,
            num_layers=num_layers,
            num_centres=num_centres,
            num_neighbours=num_neighbours,
        )
        check_drop_path(drop_path_rate)
        check_flags(with_cls_token=with_cls_token, with_cp=with_cp)
        self.embed_dims, self.with_cls_token = embed_dims, with_cls_token
        self.num_centres, self.num_neighbours = num_centres, num_neighbours

        self.patch_embed = _PatchEmbed(embed_dims)
        mixers = per_block(attn_cfg, num_layers, 'num_layers')
        self.encoder = PointTransformer(
            embed_dims, mixers, drop_path_rate, with_cp
        )
        if with_cls_token:
            self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, embed_dims))
            self.cls_position = nn.Parameter(
                0.02 * torch.randn(1, 1, embed_dims)
            )
        self.apply(_init_default_weights)

    @counts_batches_once
    def forward(self, points: Tensor) -> tuple[Tensor]:
        x = self._encode(*self._patches(points))
        pooled = max_pool(x[:, -self.num_centres :])
        if not self.with_cls_token:
            return (pooled,)
        return (torch.cat([x[:, 0], pooled], 1),)

    def _patches(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the centres, and (B, G, k, 3) points relative to them."""
        (groups,) = self._group(points)
        return groups.centres, groups.offsets()

    def _encode(self, centres: Tensor, patches: Tensor) -> Tensor:
        x = self.patch_embed(patches)
        positions = self.encoder.position(centres)
        if self.with_cls_token:
            shape = len(x), -1, -1
            x = torch.cat([self.cls_token.expand(shape), x], 1)
            positions = torch.cat(
                [self.cls_position.expand(shape), positions], 1
            )
        return self.encoder(x, positions)


def _init_default_weights(module: nn.Module) -> None:
    if isinstance(module, nn.MultiheadAttention):
        nn.init.trunc_normal_(module.in_proj_weight, std=0.02)
    if isinstance(module, nn.Linear):
        nn.init.trunc_normal_(module.weight, std=0.02)
        if module.bias is not None:
            nn.init.zeros_(module.bias)
