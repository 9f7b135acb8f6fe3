"""Telling a user's mistake, which gets one message, from a bug."""

import errno
import traceback
from pathlib import Path

from .._data.problems import BadData

_NO_ROOM = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_PACKAGE = Path(__file__).parents[1]


def explain(error: Exception) -> str | None:
    """Return the message for a mistake, or None if a traceback is due."""
    text = str(error)
    if isinstance(error, BadData):  # A worker's comes inside its traceback.
        return text.split(f'{BadData.__name__}: ', 1)[-1].strip()
    if isinstance(error, OSError) and error.errno in _NO_ROOM:
        return f'{text}. Free some space, and run the command again.'
    if isinstance(error, OSError) and (
        error.filename or isinstance(error, FileNotFoundError)
    ):
        return text
    if isinstance(error, TypeError) and 'unexpected keyword argument' in text:
        return (
            f'Unknown option: {text}. Correct it in the config or in '
            '--cfg-options. To replace an inherited dict rather than add to '
            'it, give it _delete_=True.'
        )
    if isinstance(error, KeyError) and ' registry.' in text:
        return (
            f'{error.args[0].split(" registry.")[0]} registry. Check the '
            "spelling and custom_imports; ours are named 'mmdicattn.X'."
        )
    if isinstance(error, IndexError) and text.startswith('Target '):
        return (
            f"{text} A label in the data is not below the head's "
            'num_classes: raise that, or correct the label.'
        )
    if isinstance(error, AssertionError) and '`epoch_length`' in text:
        return (
            'The training samples do not fill one batch in each process. '
            'Lower train_dataloader.batch_size.'
        )
    raised_in = Path(traceback.extract_tb(error.__traceback__)[-1].filename)
    if isinstance(error, ValueError) and raised_in.is_relative_to(_PACKAGE):
        return text
    return None
