"""Backbones, whose token mixer comes from an ``attn_cfg``."""

from ._vit import DicAttnViT

__all__ = ['DicAttnViT']
