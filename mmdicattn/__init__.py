"""Dictionary-learning attention for OpenMMLab.

Each name is imported on first use, so the layer costs no more than torch.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import import_hooks

if TYPE_CHECKING:
    from . import peers
    from .layers import DicAttn, DicAttn2d, MMCVDicAttn, SelfAttention
    from .models import (
        PCT,
        RVT,
        AdditiveAttentionPooling,
        DicAttnPyramid,
        DicAttnViT,
        PointCNN,
        PointMAE,
        PointNet2,
        TimmEncoder,
        TimmViT,
    )
    from .models.replace import replace_attention
    from .runtime.load import load
    from .workflows.convert import convert
    from .workflows.export import export

__version__ = '0.1.0'
__all__ = [
    'AdditiveAttentionPooling',
    'DicAttn',
    'DicAttn2d',
    'DicAttnPyramid',
    'DicAttnViT',
    'MMCVDicAttn',
    'PCT',
    'PointCNN',
    'PointMAE',
    'PointNet2',
    'RVT',
    'SelfAttention',
    'TimmEncoder',
    'TimmViT',
    '__version__',
    'convert',
    'export',
    'load',
    'peers',
    'replace_attention',
]

_NAMES_BY_MODULE = {
    'layers': ['DicAttn', 'DicAttn2d', 'MMCVDicAttn', 'SelfAttention'],
    'models': [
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
    ],
    'models.replace': ['replace_attention'],
    'runtime.load': ['load'],
    'workflows.convert': ['convert'],
    'workflows.export': ['export'],
    # mmengine looks here for a type that no registry holds yet, as happens
    # when a config's own custom_imports have displaced ours.
    'seg': [
        'DicAttnHead',
        'EncoderDecoder',
        'FCNHead',
        'IoUMetric',
        'LightHamHead',
        'PackSegInputs',
        'PyramidHead',
        'RandomCrop',
        'SegTTAModel',
        'SegformerHead',
        'SegmenterMaskTransformerHead',
    ],
}
_SUBMODULES = 'engine', 'layers', 'models', 'ops', 'peers', 'registry'


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return import_module(f'{__name__}.{name}')
    for module, names in _NAMES_BY_MODULE.items():
        if name in names:
            return getattr(import_module(f'{__name__}.{module}'), name)
    raise AttributeError(f'module {__name__!r} has no attribute {name!r}')


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__, *_SUBMODULES})


import_hooks.install()
