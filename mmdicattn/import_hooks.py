"""What ``import mmdicattn`` sets up, without importing OpenMMLab.

A library gets the patches of ``compat`` when it is imported, and the former
module paths of ``aliases`` lead to today's modules. ``torch.load`` may open
what mmengine puts into a checkpoint.
"""

import sys
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

import numpy as np
from torch import serialization

from .aliases import ALIASES

# The modules of `compat`, by the library module that they patch.
PATCHES = {
    'mmengine': [
        'safe_loading',
        'unsafe_loading',
        'checkpoint_config',
        'cpu_distributed',
        'cpu_amp',
        'compile',
        'resume',
        'loaders',
        'safe_saving',
        'latest',
        'bases',
        'config_text',
        'config_dump',
        'pretrained',
    ],
    'mmcv': ['missing_ops'],
    'mmseg.apis': ['inferencer'],
    'mmseg.models.backbones': ['seg_pretrained'],
    'mmseg.models.losses': ['losses'],
    'mmpretrain.utils.dependency': ['multimodal'],
}

# Keeps _HistoryBuffer allowed under the real name until mmengine is imported.
_until_mmengine = ExitStack()


def install() -> None:
    sys.meta_path.insert(0, _Finder())
    stand_in = _HistoryBuffer, 'mmengine.logging.history_buffer.HistoryBuffer'
    _until_mmengine.enter_context(serialization.safe_globals([stand_in]))
    serialization.add_safe_globals([_HistoryBuffer, slice, *_numpy_globals()])
    for library in PATCHES:
        if library in sys.modules:
            apply_patches(library)


def apply_patches(library: str) -> None:
    if library == 'mmengine':
        _until_mmengine.close()
        import_module('mmdicattn.registry')
    for name in PATCHES[library]:
        import_module(f'mmdicattn.compat.{name}').patch()


class _Finder:
    """An entry of ``sys.meta_path``, and the loader of the aliases."""

    def find_spec(
        self,
        name: str,
        path: Sequence[str] | None,
        target: ModuleType | None = None,
    ) -> ModuleSpec | None:
        if name in ALIASES:
            return ModuleSpec(name, self)  # type: ignore[arg-type]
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

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        # An import returns whatever sys.modules holds once this has run.
        sys.modules[module.__name__] = import_module(ALIASES[module.__name__])


def _run_and_patch(
    run: Callable[[ModuleType], None], module: ModuleType
) -> None:
    run(module)
    apply_patches(module.__name__)


def _numpy_globals() -> list[Any]:
    """What rebuilds a checkpoint's arrays and scalars, under NumPy 1 and 2."""
    builders: list[Any] = [
        value.__reduce__()[0] for value in (np.empty(0), np.float64())
    ]
    renamed = [
        (builder, f'numpy.{core}.multiarray.{builder.__name__}')
        for builder in builders
        for core in ('core', '_core')
    ]
    numeric = np.typecodes['AllInteger'] + np.typecodes['Float'] + '?'
    dtypes = [type(np.dtype(code)) for code in numeric]
    return [np.ndarray, np.dtype, *renamed, *dtypes]


class _HistoryBuffer:
    """Lets ``torch.load`` open a checkpoint before mmengine is imported.

    It stands for the log history's class, and imports mmengine when it is met.
    """

    def __new__(cls) -> Any:
        real = import_module('mmengine.logging').HistoryBuffer
        return real.__new__(real)
