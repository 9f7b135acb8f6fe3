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

# The modules of `compat`, by the library module that they patch.
PATCHES = {
    'mmengine': [
        'allowed_globals',
        'cpu_distributed',
        'cpu_amp',
        'compile',
        'bases',
    ],
    'mmcv': ['missing_ops'],
    'mmseg.apis': ['inferencer'],
    'mmpretrain.utils.dependency': ['multimodal'],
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
        import_module(f'mmdicattn.compat.{name}').patch()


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
