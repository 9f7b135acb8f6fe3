"""Backbones, whose token mixer comes from an ``attn_cfg``, and a neck."""

from .encoder import TimmEncoder
from .points import PCT, PointCNN, PointMAE, PointNet2
from .pooling import AdditiveAttentionPooling
from .pyramid import DicAttnPyramid
from .replace import TimmViT
from .rvt import RVT
from .vit import DicAttnViT

__all__ = [
    'AdditiveAttentionPooling',
    'DicAttnPyramid',
    'DicAttnViT',
    'PCT',
    'PointCNN',
    'PointMAE',
    'PointNet2',
    'RVT',
    'TimmEncoder',
    'TimmViT',
]
