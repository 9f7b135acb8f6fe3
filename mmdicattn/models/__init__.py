"""Backbones, whose token mixer comes from an ``attn_cfg``, and a neck."""

from ._pooling import AdditiveAttentionPooling
from ._rvt import RVT
from ._vit import DicAttnViT

__all__ = ['AdditiveAttentionPooling', 'DicAttnViT', 'RVT']
