"""Token mixers. All are called as ``mixer(x, hw_shape=None, mask=None)``."""

from ._dic_attn import DicAttn
from ._self_attention import SelfAttention

__all__ = ['DicAttn', 'SelfAttention']
