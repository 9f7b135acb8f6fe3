"""Opening stored files that name the first release's private modules.

This module stands in for ``pickle``. What it loads can be saved again, and
then needs it no more:

    model = torch.load('model.pt', pickle_module=mmdicattn.migration)

Like any pickle, such a file can run code, so open only one that you trust.
"""

import pickle
import re
from typing import IO, Any

__all__ = ['Unpickler', 'load']

# Every other module that a stored file can name only lost its underscores.
_MOVED = {
    # The configs that `reproduce` wrote import this one.
    'mmdicattn.apis._reproduce._subset': (
        'mmdicattn.workflows.reproduce.subset'
    ),
    # A model that was pickled during training holds this hook.
    'mmdicattn.engine._incoherence': 'mmdicattn.engine.dictionary',
    'mmdicattn.layers._dic_attn_2d': 'mmdicattn.layers.adapters',
    'mmdicattn.layers._mmcv_dic_attn': 'mmdicattn.layers.adapters',
    'mmdicattn.models._conv_mlp': 'mmdicattn.models.block',
    'mmdicattn.models._points._per_point': 'mmdicattn.models.points.backbone',
    'mmdicattn.seg._dic_attn_head': 'mmdicattn.seg.heads',
}


def current_module(name: str) -> str:
    """Return today's name of a module that a stored file names."""
    if not name.startswith('mmdicattn.'):
        return name
    return _MOVED.get(name) or re.sub(r'\._(?=[a-z])', '.', name)


class Unpickler(pickle.Unpickler):
    """Finds each of our classes in the module that holds it today."""

    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(current_module(module), name)


def load(file: IO[bytes], **options: Any) -> Any:
    """As ``pickle.load``, for a pickle of any release."""
    return Unpickler(file, **options).load()
