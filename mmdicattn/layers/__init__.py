"""Token mixers, called as ``mixer(x, hw_shape=None, mask=None)``.

``DicAttn2d`` and ``MMCVDicAttn`` hold one behind the call that a host makes.
"""

from ._dic_attn import DicAttn
from ._dic_attn_2d import DicAttn2d
from ._mmcv_dic_attn import MMCVDicAttn
from ._self_attention import SelfAttention

__all__ = ['DicAttn', 'DicAttn2d', 'MMCVDicAttn', 'SelfAttention']
