"""The registries behind ``type='mmdicattn.X'``.

Each is a child of mmengine's root, so every OpenMMLab project finds it by its
scope. Subclasses of mmseg's and mmpretrain's classes register when a config's
``custom_imports`` names ``mmdicattn.seg``, ``mmdicattn.cls`` or
``mmdicattn.points``.
"""

from typing import Any

import mmengine
from mmengine.registry import Registry

from . import layers

__all__ = ['DATASETS', 'HOOKS', 'LOOPS', 'METRICS', 'MODELS', 'TRANSFORMS']


class _Child(Registry):
    """A registry that imports these packages of ours when it is first used."""

    def __init__(self, parent: Registry, *packages: str) -> None:
        locations = ['mmdicattn', *(f'mmdicattn.{name}' for name in packages)]
        super().__init__(
            parent.name, parent=parent, scope='mmdicattn', locations=locations
        )

    def __len__(self) -> int:
        return len(self.module_dict)

    @property
    def module_dict(self) -> dict[str, type]:
        self.import_from_location()
        return self._module_dict

    def _register_module(self, module: Any, *args: Any, **kwargs: Any) -> None:
        # Ours go first, so that a user's class can replace one of them.
        if not getattr(module, '__module__', '').startswith('mmdicattn.'):
            self.import_from_location()
        super()._register_module(module, *args, **kwargs)


MODELS = _Child(mmengine.MODELS, 'models', 'peers')
HOOKS = _Child(mmengine.HOOKS, 'engine')
LOOPS = _Child(mmengine.LOOPS, 'engine', 'cls')
DATASETS = _Child(mmengine.DATASETS)
METRICS = _Child(mmengine.METRICS)
TRANSFORMS = _Child(mmengine.TRANSFORMS)

# The layers import torch alone, so they cannot register themselves.
for _name in layers.__all__:
    MODELS.register_module(module=getattr(layers, _name))
