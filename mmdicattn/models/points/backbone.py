"""What the point backbones share: sampling, grouping and per-point layers."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

from torch import Tensor, nn

from mmdicattn.compat.pretrained import CheckedModule
from mmdicattn.models.block import Cfg
from mmdicattn.ops.points import farthest_points, nearest_points, pick
from mmdicattn.validation import check_counts


class Stage(NamedTuple):
    """How a stage groups the points that the previous stage has kept."""

    centres: int | None  # None keeps all.
    neighbours: int
    dilation: int = 1
    radius: float | None = None

    @property
    def num_searched(self) -> int:
        return self.neighbours * self.dilation


class Groups(NamedTuple):
    points: Tensor  # (B, N, 3)
    centres: Tensor  # (B, M, 3)
    near: Tensor  # (B, M, k) indices into ``points``; the centre is first.

    def offsets(self) -> Tensor:
        """Return the (B, M, k, 3) neighbours, relative to their centres."""
        return pick(self.points, self.near) - self.centres[:, :, None]


class PointBackbone(CheckedModule):
    """Samples the farthest points once; each stage takes the first ones."""

    def __init__(self, plan: Sequence[Stage], init_cfg: Cfg | None) -> None:
        super().__init__(init_cfg)
        for before, after in pairwise(plan):
            _check_order(before, after)
        self._plan = plan

    def _group(self, points: Tensor) -> list[Groups]:
        count = max(stage.centres or 0 for stage in self._plan)
        self._check(points, max(count, *(x.num_searched for x in self._plan)))
        sampled = pick(points, farthest_points(points, count))
        groups = []
        for stage in self._plan:
            centres = sampled[:, : stage.centres] if stage.centres else points
            near = nearest_points(
                centres, points, stage.num_searched, stage.radius
            )
            groups.append(
                Groups(points, centres, near[..., :: stage.dilation])
            )
            points = centres
        return groups

    def _check(self, points: Tensor, needed: int) -> None:
        if points.ndim != 3 or points.shape[2] != 3:
            raise ValueError(
                'Expected clouds of shape (B, N, 3), got '
                f'{tuple(points.shape)}.'
            )
        if points.shape[1] < needed:
            raise ValueError(
                f'{type(self).__name__} needs {needed} points a cloud, got '
                f'{points.shape[1]}. Raise num_points in the pipeline, or '
                'give the backbone fewer centres or neighbours.'
            )


def check_centres(num_centres: Sequence[int], stages: int) -> None:
    if not isinstance(num_centres, Sequence) or len(num_centres) != stages:
        raise ValueError(
            f'num_centres must list {stages} counts, got {num_centres!r}.'
        )
    for count in num_centres:
        check_counts(num_centres=count)


def _check_order(before: Stage, after: Stage) -> None:
    if before.centres is None or after.centres is None:
        return
    if after.centres > before.centres:
        raise ValueError(
            'Each stage samples the one before, so num_centres cannot grow, '
            f'got {before.centres} and then {after.centres}.'
        )
    if after.num_searched > before.centres:
        raise ValueError(
            f'A stage looks for {after.num_searched} neighbours among the '
            f'{before.centres} centres of the one before. Raise num_centres.'
        )


class PerPoint(nn.Sequential):
    """Applies layers that take (B, C) to each point of (..., C)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def point_mlp(*widths: int, bias: bool = False) -> PerPoint:
    """A linear layer, batch norm and ReLU from each width to the next."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after, bias), *norm_and_relu(after)]
    return PerPoint(*layers)


def max_pool(x: Tensor) -> Tensor:
    """Pool (..., N, C) over N. ``amax`` would save its input for backward."""
    return x.max(-2).values


def pooled_mlp(mlp: nn.Module, x: Tensor) -> Tensor:
    """Return ``max_pool(mlp(x))``, with the monotonic activation last."""
    *layers, activation = mlp.children()
    rows = x.flatten(0, -2)
    for layer in layers:
        rows = layer(rows)
    return activation(max_pool(rows.unflatten(0, x.shape[:-1])))


def norm_and_relu(width: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(width), nn.ReLU(inplace=True)]
