"""What ``import mmdicattn`` sets up, without importing torch or OpenMMLab.

Once a library is imported, our classes join its registries, and it gets the
patches of ``compat``. Those only remove crashes: whatever worked without them
works in the same way.
"""

import sys
from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

# The functions of `compat`, by the library module that they patch. Some of
# mmengine's take a second to import, so each waits for its own.
PATCHES = {
    'mmengine': ['allowed_globals.patch', 'bases.patch'],
    'mmengine.dist': ['cpu_distributed.patch_groups'],
    'mmengine.model': ['cpu_distributed.patch_wrapper'],
    'mmengine.optim': ['cpu_amp.patch', 'compile.patch'],
    'mmengine.runner': ['allowed_globals.patch_loader'],
    'mmcv': ['missing_ops.patch'],
    'mmseg.apis': ['inferencer.patch'],
    'mmpretrain.utils.dependency': ['multimodal.patch'],
}


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    for library in PATCHES:
        if library in sys.modules:
            apply_patches(library)


def apply_patches(library: str) -> None:
    if library == 'mmengine':
        import_module('mmdicattn.registry')
    for name in PATCHES[library]:
        module, function = name.split('.')
        getattr(import_module(f'mmdicattn.compat.{module}'), function)()


class _Finder:
    """An entry of ``sys.meta_path`` that patches a library after it loads."""

    def find_spec(
        self,
        name: str,
        path: Sequence[str] | None,
        target: ModuleType | None = None,
    ) -> ModuleSpec | None:
        if name not in PATCHES:
            return None
        specs = (
            finder.find_spec(name, path, target)
            for finder in sys.meta_path
            if hasattr(finder, 'find_spec') and not isinstance(finder, _Finder)
        )
        spec: Any = next(filter(None, specs), None)
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module
            spec.loader.exec_module = partial(_run_and_patch, run)
        return spec


def _run_and_patch(
    run: Callable[[ModuleType], None], module: ModuleType
) -> None:
    run(module)
    apply_patches(module.__name__)
