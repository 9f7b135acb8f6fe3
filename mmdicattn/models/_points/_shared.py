"""What the point backbones have in common."""

from collections.abc import Sequence
from itertools import pairwise

from mmengine.model import BaseModule
from torch import Tensor, nn

from ...layers._checks import check_counts
from ...ops._points import farthest_points, pick


class PointBackbone(BaseModule):
    """It samples once: every stage takes the first of the same centres."""

    _num_centres: int
    _fewest_points: int

    def _centres(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Return the (B, M) indices of the centres, and their places."""
        if points.ndim != 3 or points.shape[2] != 3:
            raise ValueError(
                'Expected clouds of shape (B, N, 3), got '
                f'{tuple(points.shape)}.'
            )
        if points.shape[1] < self._fewest_points:
            raise ValueError(
                f'{type(self).__name__} needs {self._fewest_points} points a '
                f'cloud, got {points.shape[1]}. Raise num_points in the '
                'pipeline, or give the backbone fewer centres or neighbours.'
            )
        index = farthest_points(points, self._num_centres)
        return index, pick(points, index)


class PerPoint(nn.Sequential):
    """Layers for (B, C), applied alike to each point of (..., C)."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.flatten(0, -2)).unflatten(0, x.shape[:-1])


def point_mlp(*widths: int, bias: bool = False) -> PerPoint:
    """A linear layer, batch norm and ReLU from each width to the next."""
    layers: list[nn.Module] = []
    for before, after in pairwise(widths):
        layers += [nn.Linear(before, after, bias), *norm_and_relu(after)]
    return PerPoint(*layers)


def max_pool(x: Tensor) -> Tensor:
    """Over the points of (..., N, C). ``amax`` would keep all for backward."""
    return x.max(-2).values


def pooled(mlp: PerPoint, x: Tensor) -> Tensor:
    """``max_pool(mlp(x))``. The last activation rises, so it can wait."""
    *layers, activation = mlp
    rows = x.flatten(0, -2)
    for layer in layers:
        rows = layer(rows)
    return activation(max_pool(rows.unflatten(0, x.shape[:-1])))


def norm_and_relu(width: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(width), nn.ReLU(inplace=True)]


def check_centres(num_centres: Sequence[int], stages: int) -> None:
    if not isinstance(num_centres, Sequence) or len(num_centres) != stages:
        raise ValueError(
            f'num_centres must list {stages} counts, got {num_centres!r}.'
        )
    for count in num_centres:
        check_counts(num_centres=count)
    if any(after > before for before, after in pairwise(num_centres)):
        raise ValueError(
            'Each stage samples the one before, so num_centres cannot grow, '
            f'got {num_centres!r}.'
        )


def check_neighbours(needed: int, offered: int) -> None:
    if needed > offered:
        raise ValueError(
            f'A stage looks for {needed} neighbours among the {offered} '
            'centres of the one before. Raise num_centres.'
        )
