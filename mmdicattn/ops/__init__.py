"""The layer's mathematics as stateless torch functions.

Shapes: B images, N tokens, C channels, K atoms. ``reference`` is the slow,
readable form; the other modules are the fast one, and are internal.
"""

from .reference import exact_codes

__all__ = ['exact_codes']
