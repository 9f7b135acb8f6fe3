"""Backbones, whose token mixer comes from an ``attn_cfg``, and a neck."""

from ._points import PCT, PointCNN, PointMAE, PointNet2
from ._pooling import AdditiveAttentionPooling
from ._rvt import RVT
from ._vit import DicAttnViT

__all__ = [
    'AdditiveAttentionPooling',
    'DicAttnViT',
    'PCT',
    'PointCNN',
    'PointMAE',
    'PointNet2',
    'RVT',
]
