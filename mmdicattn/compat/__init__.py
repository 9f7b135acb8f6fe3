"""Workarounds for mmengine, mmcv, mmseg and mmpretrain.

They are written for the versions in ``requirements/``. Those that
``import_hooks`` lists remove a crash for the whole process, when the library
is imported. The others change nothing until our own code calls them. Nothing
here is public.
"""

# This applies the first patches, which must not find each other half imported.
# The later ones import their part of mmengine only when they run.
import mmengine  # noqa: F401

__all__: list[str] = []
