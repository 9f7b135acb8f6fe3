"""The token mixers that Dic-Attn is compared with.

All are called as ``mixer(x, hw_shape=None, mask=None)`` on (B, N, C) tokens,
like ``DicAttn``, and return the update without the residual.
"""

from ._acf import ACFAttention
from ._bilstm import BiLSTM
from ._double import DoubleAttention
from ._dual import DualAttention
from ._external import ExternalAttention
from ._hamburger import Hamburger
from ._neighborhood import NeighborhoodAttention
from ._offset import OffsetAttention
from ._shifted_window import ShiftedWindowAttention
from ._unfused import UnfusedSelfAttention
from ._vars import VARSD

__all__ = [
    'ACFAttention',
    'BiLSTM',
    'DoubleAttention',
    'DualAttention',
    'ExternalAttention',
    'Hamburger',
    'NeighborhoodAttention',
    'OffsetAttention',
    'ShiftedWindowAttention',
    'UnfusedSelfAttention',
    'VARSD',
]
