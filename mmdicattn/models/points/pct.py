"""The Point Cloud Transformer (Guo et al., 2021)."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdicattn.models.block import DIC_ATTN, Cfg, build_mixer, per_block
from mmdicattn.models.recomputing import counts_batches_once
from mmdicattn.ops.points import pick
from mmdicattn.registry import MODELS
from mmdicattn.validation import check_counts

from .backbone import (
    PerPoint,
    PointBackbone,
    Stage,
    check_centres,
    norm_and_relu,
    point_mlp,
    pooled_mlp,
)


class _Neighbourhood(nn.Module):
    """Pool an MLP of [neighbour - centre, centre], to twice the width."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.first = nn.Linear(2 * width, 2 * width, bias=False)
        self.rest = PerPoint(
            *norm_and_relu(2 * width), *point_mlp(2 * width, 2 * width)
        )

    def forward(self, x: Tensor, near: Tensor) -> Tensor:
        # The first layer is linear, so apply it once to each point rather
        # than once for every group that the point is in.
        on_offset, on_centre = self.first.weight.chunk(2, 1)
        own = F.linear(pick(x, near[..., 0]), on_centre - on_offset)
        grouped = pick(F.linear(x, on_offset), near) + own[:, :, None]
        return pooled_mlp(self.rest, grouped)


class _OffsetBlock(nn.Module):
    def __init__(self, width: int, attn_cfg: Cfg | None, index: int) -> None:
        super().__init__()
        self.attn = (
            None if attn_cfg is None else build_mixer(attn_cfg, width, index)
        )
        self.mlp = point_mlp(width, width, bias=True)

    def forward(self, x: Tensor) -> Tensor:
        return x + self.mlp(x if self.attn is None else x - self.attn(x))


@MODELS.register_module()
class PCT(PointBackbone):
    """The Point Cloud Transformer. Its feature has 4 x ``embed_dims``.

    Two stages pool neighbourhoods into tokens. Each block then adds an MLP
    of the offset ``x - mixer(x)``.

    Args:
        embed_dims: Channels of a token, a multiple of 4. Defaults to 256.
        num_layers: Blocks. Defaults to 4.
        num_centres: Points kept by the two stages. Defaults to (512, 256).
        num_neighbours: Points pooled into a centre. Defaults to 32.
        attn_cfg: The token mixer, None for none, or a list with one for
            each block. Defaults to Dic-Attn.
        init_cfg: mmengine's initialisation config.
    """

    def __init__(
        self,
        embed_dims: int = 256,
        num_layers: int = 4,
        num_centres: Sequence[int] = (512, 256),
        num_neighbours: int = 32,
        attn_cfg: Cfg | Sequence[Cfg | None] | None = DIC_ATTN,
        init_cfg: Cfg | None = None,
    ) -> None:
        C = embed_dims
        check_counts(
            embed_dims=C, num_layers=num_layers, num_neighbours=num_neighbours
        )
        if C % 4:
            raise ValueError(f'embed_dims must be a multiple of 4, got {C}.')
        check_centres(num_centres, 2)
        plan = [Stage(count, num_neighbours) for count in num_centres]
        super().__init__(plan, init_cfg)

        self.stem = point_mlp(3, C // 4, C // 4)
        self.stages = nn.ModuleList(map(_Neighbourhood, (C // 4, C // 2)))
        self.embed = point_mlp(C, C, C)
        mixers = per_block(attn_cfg, num_layers, 'num_layers')
        self.layers = nn.ModuleList(
            _OffsetBlock(C, cfg, index) for index, cfg in enumerate(mixers)
        )
        self.fuse = PerPoint(
            nn.Linear((num_layers + 1) * C, 4 * C, bias=False),
            nn.BatchNorm1d(4 * C),
            nn.LeakyReLU(0.2, inplace=True),
        )

    @counts_batches_once
    def forward(self, points: Tensor) -> tuple[Tensor]:
        groups = self._group(points)
        tokens = self.stem(points)
        for stage, group in zip(self.stages, groups, strict=True):
            tokens = stage(tokens, group.near)

        x, outs = self.embed(tokens), []
        for block in self.layers:
            outs.append(x := block(x))
        return (pooled_mlp(self.fuse, torch.cat([*outs, tokens], 2)),)
