"""The registries behind ``type='mmdicattn.X'``.

Each is a child of mmengine's root, so every host finds it by its scope.
What subclasses a host registers when a config's ``custom_imports``
names ``mmdicattn.seg``, ``mmdicattn.cls`` or ``mmdicattn.points``.
"""

import mmengine
from mmengine.registry import Registry

__all__ = ['DATASETS', 'HOOKS', 'LOOPS', 'MODELS', 'TRANSFORMS']


def _child_of(parent: Registry, location: str = 'mmdicattn') -> Registry:
    return Registry(
        parent.name, parent=parent, scope='mmdicattn', locations=[location]
    )


MODELS = _child_of(mmengine.MODELS)
HOOKS = _child_of(mmengine.HOOKS, 'mmdicattn.engine')
LOOPS = _child_of(mmengine.LOOPS, 'mmdicattn.cls')
DATASETS = _child_of(mmengine.DATASETS)
TRANSFORMS = _child_of(mmengine.TRANSFORMS)
