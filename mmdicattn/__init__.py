"""Dictionary-learning attention for OpenMMLab."""

from . import compat

# The patches must be in place before anything imports mmcv's operators.
compat.apply()

from . import peers  # noqa: E402
from .layers import DicAttn, SelfAttention  # noqa: E402
from .models import DicAttnViT  # noqa: E402

__version__ = '0.1.0'
__all__ = ['DicAttn', 'DicAttnViT', 'SelfAttention', '__version__', 'peers']
