"""PointCNN (Li et al., 2018)."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from ...layers._checks import check_counts
from ...ops._points import nearest_points, pick
from ...registry import MODELS
from .._block import Cfg
from ._shared import PerPoint, PointBackbone, check_centres, check_neighbours

_WINDOWS = (8, 1), (12, 2), (16, 2), (16, 3)  # Neighbours and dilation.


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

    def __init__(self, before: int, after: int, k: int, dilation: int) -> None:
        super().__init__()
        self.k, self.dilation = k, dilation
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

    def forward(
        self, centres: Tensor, points: Tensor, x: Tensor | None
    ) -> Tensor:
        near = nearest_points(centres, points, self.k * self.dilation)
        near = near[..., :: self.dilation]
        offsets = (pick(points, near) - centres[:, :, None]).flatten(0, 1)
        group = self.lift(offsets)  # (B x M, k, C)
        if x is not None:
            group = torch.cat([group, pick(x, near).flatten(0, 1)], 2)
        out = self.conv(self.matrix(offsets) @ group)
        return out.unflatten(0, centres.shape[:2])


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
        super().__init__(init_cfg)
        check_counts(base_channels=(C := base_channels))
        if C < 4:
            raise ValueError(f'base_channels must be 4 at least, got {C}.')
        check_centres(num_centres, 3)
        for window, offered in zip(_WINDOWS[2:], num_centres, strict=False):
            check_neighbours(math.prod(window), offered)
        self.num_centres = num_centres
        self._num_centres = self._fewest_points = num_centres[0]
        widths = pairwise([0, C, 2 * C, 4 * C, 8 * C])
        self.stages = nn.ModuleList(
            _XConv(*pair, *window)
            for pair, window in zip(widths, _WINDOWS, strict=True)
        )
        self.place = _dense(3, 2 * C, 2 * C)
        self.whole = _dense(10 * C, 8 * C, 4 * C)
        self.drop = nn.Dropout(0.8)

    def forward(self, points: Tensor) -> tuple[Tensor]:
        sampled = self._centres(points)[1]
        levels = [points, points, *(sampled[:, :n] for n in self.num_centres)]
        x = None
        for stage, (among, centres) in zip(
            self.stages, pairwise(levels), strict=True
        ):
            x = stage(centres, among, x)
        assert x is not None
        x = self.whole(torch.cat([self.place(levels[-1]), x], 2))
        return (self.drop(x).mean(1),)
