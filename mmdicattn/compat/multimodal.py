"""Keep mmpretrain importable beside transformers 5.

With pycocotools also installed, mmpretrain imports its BLIP models, which
subclass names that transformers 5 has dropped. This can go when mmpretrain
supports transformers 5.
"""

import sys
from importlib import metadata

_SWITCH_MODULE = 'mmpretrain.utils.dependency'


def _has_transformers_5() -> bool:
    try:
        return int(metadata.version('transformers').split('.')[0]) >= 5
    except metadata.PackageNotFoundError:
        return False


def patch() -> None:
    if _has_transformers_5():
        vars(sys.modules[_SWITCH_MODULE])['WITH_MULTIMODAL'] = False
