"""Backbones that map (B, N, 3) clouds to a tuple of one (B, C) feature."""

from ._pct import PCT
from ._point_mae import PointMAE
from ._pointcnn import PointCNN
from ._pointnet2 import PointNet2

__all__ = ['PCT', 'PointCNN', 'PointMAE', 'PointNet2']
