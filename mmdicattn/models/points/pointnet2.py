"""PointNet++ with single-scale grouping (Qi et al., 2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from mmdicattn.models.block import Cfg
from mmdicattn.models.recomputing import counts_batches_once
from mmdicattn.ops.points import pick
from mmdicattn.registry import MODELS
from mmdicattn.validation import check_counts

from .backbone import (
    PointBackbone,
    Stage,
    check_centres,
    point_mlp,
    pooled_mlp,
)


@MODELS.register_module()
class PointNet2(PointBackbone):
    """PointNet++ (SSG). Its feature has 16 x ``base_channels``.

    A ball keeps its nearest points, and not those that are stored first.

    Args:
        base_channels: Width of the first layer. Defaults to 64.
        num_centres: Points kept by the two stages. Defaults to (512, 128).
        init_cfg: mmengine's initialisation config.
    """

    def __init__(
        self,
        base_channels: int = 64,
        num_centres: Sequence[int] = (512, 128),
        init_cfg: Cfg | None = None,
    ) -> None:
        check_counts(base_channels=(C := base_channels))
        check_centres(num_centres, 2)
        plan = [
            Stage(num_centres[0], 32, radius=0.2),
            Stage(num_centres[1], 64, radius=0.4),
        ]
        super().__init__(plan, init_cfg)
        self.stages = nn.ModuleList(
            [
                point_mlp(3, C, C, 2 * C, bias=True),
                point_mlp(3 + 2 * C, 2 * C, 2 * C, 4 * C, bias=True),
            ]
        )
        self.whole = point_mlp(3 + 4 * C, 4 * C, 8 * C, 16 * C, bias=True)

    @counts_batches_once
    def forward(self, points: Tensor) -> tuple[Tensor]:
        first, second = self._group(points)
        x = pooled_mlp(self.stages[0], first.offsets())
        x = torch.cat([second.offsets(), pick(x, second.near)], 3)
        x = torch.cat([second.centres, pooled_mlp(self.stages[1], x)], 2)
        return (pooled_mlp(self.whole, x),)
