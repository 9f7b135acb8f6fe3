"""Layers that treat each point alike, and pooling over the points."""

from itertools import pairwise

from torch import Tensor, nn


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


def pooled(mlp: nn.Module, x: Tensor) -> Tensor:
    """``max_pool(mlp(x))``. The last activation rises, so it can wait."""
    *layers, activation = mlp.children()
    rows = x.flatten(0, -2)
    for layer in layers:
        rows = layer(rows)
    return activation(max_pool(rows.unflatten(0, x.shape[:-1])))


def norm_and_relu(width: int) -> list[nn.Module]:
    return [nn.BatchNorm1d(width), nn.ReLU(inplace=True)]
