"""PointCNN (Li et al., 2018)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from mmdicattn.models.block import Cfg
from mmdicattn.models.recomputing import counts_batches_once
from mmdicattn.ops.points import pick
from mmdicattn.registry import MODELS
from mmdicattn.validation import check_counts

from .backbone import Groups, PerPoint, PointBackbone, Stage, check_centres

_NEIGHBOURS, _DILATIONS = (8, 12, 16, 16), (1, 2, 2, 3)


def _dense(*widths: int) -> PerPoint:
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        linear = nn.Linear(before, after, bias=False)
        layers += [linear, nn.ELU(), nn.BatchNorm1d(after)]
    return PerPoint(*layers)


class _Depthwise(nn.Module):
    """Sum the k rows of (P, k, C) in ``depth`` ways, to (P, depth x C)."""

    def __init__(self, k: int, channels: int, depth: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(channels, k, depth) / k**0.5)

    def forward(self, x: Tensor) -> Tensor:
        return torch.einsum('pkc,ckd->pcd', x, self.weight).flatten(1)


class _XConv(nn.Module):
    """Reorder and weigh the neighbours by a learned matrix, and convolve."""

    def __init__(self, before: int, after: int, k: int) -> None:
        super().__init__()
        lifted = before // 4 if before else after // 2
        depth = math.ceil(after / before) if before else 4
        self.lift = _dense(3, lifted, lifted)
        self.matrix = nn.Sequential(
            nn.Flatten(),
            *_dense(3 * k, k * k),
            nn.Unflatten(1, (k, k)),
            _Depthwise(k, k, k),
            nn.ELU(),
            nn.BatchNorm1d(k * k),
            nn.Unflatten(1, (k, k)),
            _Depthwise(k, k, k),
            nn.BatchNorm1d(k * k),
            nn.Unflatten(1, (k, k)),
        )
        self.conv = nn.Sequential(
            _Depthwise(k, lifted + before, depth),
            *_dense((lifted + before) * depth, after),
        )

    def forward(self, groups: Groups, x: Tensor | None) -> Tensor:
        near, offsets = groups.near, groups.offsets().flatten(0, 1)
        group = self.lift(offsets)  # (B x M, k, C)
        if x is not None:
            group = torch.cat([group, pick(x, near).flatten(0, 1)], 2)
        out = self.conv(self.matrix(offsets) @ group)
        return out.unflatten(0, near.shape[:2])


@MODELS.register_module()
class PointCNN(PointBackbone):
    """Four X-convolutions. Its feature has 4 x ``base_channels``.

    It samples the farthest points and not random ones, so that a cloud
    always gets the same result, and averages before the classifier.

    Args:
        base_channels: Width of the first layer, 4 at least. Defaults to 48.
        num_centres: Points kept by the last three layers. Defaults to
            (384, 128, 128).
        init_cfg: mmengine's initialisation config.
    """

    def __init__(
        self,
        base_channels: int = 48,
        num_centres: Sequence[int] = (384, 128, 128),
        init_cfg: Cfg | None = None,
    ) -> None:
        check_counts(base_channels=(C := base_channels))
        if C < 4:
            raise ValueError(f'base_channels must be 4 at least, got {C}.')
        check_centres(num_centres, 3)
        plan = map(Stage, [None, *num_centres], _NEIGHBOURS, _DILATIONS)
        super().__init__(list(plan), init_cfg)
        widths = pairwise([0, C, 2 * C, 4 * C, 8 * C])
        self.stages = nn.ModuleList(
            _XConv(*pair, k)
            for pair, k in zip(widths, _NEIGHBOURS, strict=True)
        )
        self.place = _dense(3, 2 * C, 2 * C)
        self.whole = _dense(10 * C, 8 * C, 4 * C)
        self.drop = nn.Dropout(0.8)

    @counts_batches_once
    def forward(self, points: Tensor) -> tuple[Tensor]:
        groups, x = self._group(points), None
        for stage, group in zip(self.stages, groups, strict=True):
            x = stage(group, x)
        assert x is not None
        x = self.whole(torch.cat([self.place(groups[-1].centres), x], 2))
        return (self.drop(x).mean(1),)
