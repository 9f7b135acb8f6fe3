"""Telling a user's mistake, which gets one message, from a bug."""

import errno
import re
import sys
import traceback
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from mmdicattn.io.problems import BadData

_DISK_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_OPENMMLAB = 'mmcv', 'mmengine', 'mmpretrain', 'mmseg'
_PACKAGE = Path(__file__).parents[1]
# mmengine's functions with these prefixes pass a config on as arguments.
_BUILDERS = 'build', 'setup_env', '__init__'


@contextmanager
def exit_on_mistake() -> Iterator[None]:
    """Exit with one message on a user's mistake, and let a bug propagate."""
    try:
        yield
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        sys.exit(f'mmdicattn: error: {message}')


def explain(error: Exception) -> str | None:
    """Return the message for a mistake, or None if the error is a bug."""
    text = str(error)
    if isinstance(error, BadData):
        # A data worker's message comes wrapped in its traceback.
        return text.split(f'{BadData.__name__}: ', 1)[-1].strip()
    if isinstance(error, OSError) and error.errno in _DISK_FULL:
        return f'{text}. Free some space, and run the command again.'
    if isinstance(error, OSError) and (
        error.filename or isinstance(error, FileNotFoundError)
    ):
        return text
    if isinstance(error, ModuleNotFoundError) and error.name in _OPENMMLAB:
        return (
            f"{error.name} is not installed. Run `pip install '.[lite]'` in "
            'the clone, or see docs/install.md if you have a compiled mmcv.'
        )
    if isinstance(error, TypeError) and _is_unknown_option(error):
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


def _is_unknown_option(error: TypeError) -> bool:
    """Whether the keyword is a key of a config that mmengine was building."""
    keyword = re.search("unexpected keyword argument '(.+?)'", str(error))
    return keyword is not None and any(
        isinstance(value, Mapping) and keyword[1] in value
        for frame, _ in traceback.walk_tb(error.__traceback__)
        if frame.f_globals.get('__name__', '').startswith('mmengine.')
        and frame.f_code.co_name.startswith(_BUILDERS)
        for value in frame.f_locals.values()
    )
