"""Write a config's text faithfully, and quickly.

mmengine expands ``{{ ... }}`` anywhere in a config that it reads, even in a
class's name. It also formats every dump with yapf, which takes minutes for
thousands of classes.
"""

import copy

from mmengine.config import Config

_MAX_FORMATTED_LINES = 5000


def escape(code: str) -> str:
    """In a dump, two braces only ever meet inside a string."""
    return code.replace('{{', r'{\x7b')


def config_text(cfg: Config, formatted: bool = True) -> str:
    """Return the text of a file that loads as this config."""
    plain = copy.copy(cfg)
    object.__setattr__(plain, '_format_python_code', False)
    text = Config.pretty_text.fget(plain)
    if formatted and text.count('\n') <= _MAX_FORMATTED_LINES:
        text = Config.pretty_text.fget(cfg)
    return escape(text)


class EscapedConfig(Config):
    """A config whose ``dump`` and ``pretty_text`` use :func:`config_text`."""

    pretty_text = property(config_text)
