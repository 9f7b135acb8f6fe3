"""PointNet++ with single-scale grouping (Qi et al., 2017)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...layers._checks import check_counts
from ...ops._points import nearest_points, pick
from ...registry import MODELS
from .._block import Cfg
from ._shared import (
    PointBackbone,
    check_centres,
    check_neighbours,
    point_mlp,
    pooled,
)

_BALLS = (32, 0.2), (64, 0.4)  # Neighbours and radius, in the unit ball.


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
        super().__init__(init_cfg)
        check_counts(base_channels=base_channels)
        check_centres(num_centres, 2)
        check_neighbours(_BALLS[1][0], num_centres[0])
        self.num_centres, C = num_centres, base_channels
        self._num_centres = self._fewest_points = num_centres[0]
        self.stages = nn.ModuleList(
            [
                point_mlp(3, C, C, 2 * C, bias=True),
                point_mlp(3 + 2 * C, 2 * C, 2 * C, 4 * C, bias=True),
            ]
        )
        self.whole = point_mlp(3 + 4 * C, 4 * C, 8 * C, 16 * C, bias=True)

    def forward(self, points: Tensor) -> tuple[Tensor]:
        centres, x = self._centres(points)[1], None
        for mlp, count, ball in zip(
            self.stages, self.num_centres, _BALLS, strict=True
        ):
            centres = centres[:, :count]
            near = nearest_points(centres, points, *ball)
            group = pick(points, near) - centres[:, :, None]
            if x is not None:
                group = torch.cat([group, pick(x, near)], 3)
            points, x = centres, pooled(mlp, group)
        assert x is not None
        return (pooled(self.whole, torch.cat([points, x], 2)),)
