"""Dictionary-learning attention for OpenMMLab."""

from . import compat

# The patches must be in place before anything imports mmcv's operators.
compat.apply()

from . import peers  # noqa: E402
from .apis._convert import convert  # noqa: E402
from .apis._export import export  # noqa: E402
from .layers import (  # noqa: E402
    DicAttn,
    DicAttn2d,
    MMCVDicAttn,
    SelfAttention,
)
from .models import (  # noqa: E402
    PCT,
    RVT,
    AdditiveAttentionPooling,
    DicAttnViT,
    PointCNN,
    PointMAE,
    PointNet2,
)
from .models._replace import replace_attention  # noqa: E402

__version__ = '0.1.0'
__all__ = [
    'AdditiveAttentionPooling',
    'DicAttn',
    'DicAttn2d',
    'DicAttnViT',
    'MMCVDicAttn',
    'PCT',
    'PointCNN',
    'PointMAE',
    'PointNet2',
    'RVT',
    'SelfAttention',
    '__version__',
    'convert',
    'export',
    'peers',
    'replace_attention',
]

_FROM_SEG = (
    'DicAttnHead',
    'EncoderDecoder',
    'FCNHead',
    'RandomCrop',
    'SegmenterMaskTransformerHead',
)


def __getattr__(name: str) -> type:
    """Serve a config whose own ``custom_imports`` displaced ours.

    mmengine looks here for a ``type`` that no registry holds yet.
    """
    if name not in _FROM_SEG:
        raise AttributeError(f'module {__name__!r} has no attribute {name!r}')
    from . import seg

    return getattr(seg, name)
