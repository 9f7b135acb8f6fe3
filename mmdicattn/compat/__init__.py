"""Every patch to mmengine, mmcv, mmseg and mmpretrain.

Each file says which failure it removes and when it can go. Its ``patch()``
does nothing to a library without that fault, and runs when the library is
imported (see ``import_hooks``). Nothing here is public.
"""

# This applies the patches, which must not find each other half imported.
import mmengine  # noqa: F401

__all__: list[str] = []
