"""The token mixers that Dic-Attn is compared with.

All are called as ``mixer(x, hw_shape=None, mask=None)`` on (B, N, C) tokens,
like ``DicAttn``, and return the update without the residual.
"""

from .acf import ACFAttention
from .bilstm import BiLSTM
from .convolution import ConvMixer
from .double import DoubleAttention
from .dual import DualAttention
from .external import ExternalAttention
from .hamburger import Hamburger
from .neighborhood import NeighborhoodAttention
from .offset import OffsetAttention
from .shifted_window import ShiftedWindowAttention
from .unfused import UnfusedSelfAttention
from .vars import VARSD

__all__ = [
    'ACFAttention',
    'BiLSTM',
    'ConvMixer',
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
