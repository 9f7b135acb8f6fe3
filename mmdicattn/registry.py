"""The registries behind ``type='mmdicattn.X'``.

Each is a child of mmengine's root, so every OpenMMLab project finds it by its
scope. Subclasses of mmseg's and mmpretrain's classes register when a config's
``custom_imports`` names ``mmdicattn.seg``, ``mmdicattn.cls`` or
``mmdicattn.points``.
"""

import mmengine
from mmengine.registry import Registry

from . import layers

__all__ = [
    'DATASETS',
    'HOOKS',
    'LOOPS',
    'METRICS',
    'MODELS',
    'RUNNERS',
    'TRANSFORMS',
]


def _child(parent: Registry, *packages: str) -> Registry:
    """Return a registry that imports these packages at its first lookup."""
    locations = ['mmdicattn', *(f'mmdicattn.{name}' for name in packages)]
    return Registry(
        parent.name, parent=parent, scope='mmdicattn', locations=locations
    )


MODELS = _child(mmengine.MODELS, 'models', 'peers')
HOOKS = _child(mmengine.HOOKS, 'engine')
LOOPS = _child(mmengine.LOOPS, 'engine', 'cls')
RUNNERS = _child(mmengine.RUNNERS, 'engine.runner')
DATASETS = _child(mmengine.DATASETS)
METRICS = _child(mmengine.METRICS)
TRANSFORMS = _child(mmengine.TRANSFORMS)

# The layers import torch alone, so they cannot register themselves.
for _name in layers.__all__:
    MODELS.register_module(module=getattr(layers, _name))
