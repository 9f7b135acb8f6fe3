"""Resolve ``_base_ = 'mmdicattn::...'``, and 'mmseg::...' on the fork.

mmengine knows a fixed list of projects. An entry for us would not do: it
demands a folder in every path, misses an editable install, and would build
mmseg's classes in our scope. This can go when mmengine takes plugins.
"""

from collections.abc import Callable

from mmengine.config import Config
from mmengine.config.utils import MODULE2PACKAGE

from mmdicattn.shipped import find_shipped

from .patching import is_forked, wrap


def _get_cfg_path(
    original: Callable[..., tuple[str, str | None]], base: str, filename: str
) -> tuple[str, str | None]:
    project, separator, name = base.partition('::')
    if separator and project == 'mmdicattn':
        return str(find_shipped(name)), None
    return original(base, filename)


def patch() -> None:
    wrap(Config, '_get_cfg_path', _get_cfg_path)
    # The fork's mmengine still looks for mmseg under its former name.
    has_old_name = MODULE2PACKAGE.get('mmseg') == 'mmsegmentation'
    if has_old_name and is_forked('mmsegmentation'):
        MODULE2PACKAGE['mmseg'] = 'onedl-mmsegmentation'
