"""Write a config's text faithfully, and quickly.

mmengine expands ``{{ ... }}`` anywhere in a config that it reads, even in a
class's name. It also formats every dump with yapf, which takes minutes for
thousands of classes.
"""

import copy
from typing import Any

from mmengine.config import Config

_MAX_FORMATTED_LINES = 5000
_statements: dict[str, str] = {}


def escape(code: str) -> str:
    """In a dump, two braces only ever meet inside a string."""
    return code.replace('{{', r'{\x7b')


def config_text(cfg: Config, formatted: bool = True) -> str:
    """Return the text of a file that loads as this config."""
    text = _pretty_text(cfg, formatted=False)
    if formatted and text.count('\n') <= _MAX_FORMATTED_LINES:
        values = cfg.to_dict()
        text = ''.join(_statement(x, values[x]) for x in sorted(values))
    return escape(text)


def _statement(name: str, value: Any) -> str:
    """Format each value once, as a command dumps similar configs often."""
    part = Config()
    part._cfg_dict[name] = value  # The constructor would refuse some names.
    if (plain := _pretty_text(part, formatted=False)) not in _statements:
        _statements[plain] = _pretty_text(part, formatted=True)
    return _statements[plain]


def _pretty_text(cfg: Config, formatted: bool) -> str:
    object.__setattr__(cfg := copy.copy(cfg), '_format_python_code', formatted)
    return Config.pretty_text.fget(cfg)


class EscapedConfig(Config):
    """A config whose ``dump`` and ``pretty_text`` use :func:`config_text`."""

    pretty_text = property(config_text)
