"""The config that a checkpoint was trained with, without running its text."""

import re
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine.config import Config

from ._checkpoint import read_checkpoint
from ._convert._outputs import CONFIG, WEIGHTS
from ._recorded import Unreadable, recorded_config

_MODULES = dict(
    mmseg=['mmdicattn.seg'], mmpretrain=['mmdicattn.cls', 'mmdicattn.points']
)
# A registry would import any dotted name, such as 'os.system'.
_CLASS = re.compile(r'((mmdicattn|mmengine|mmpretrain|mmseg)\.)?\w+')


def config_in(checkpoint: str) -> Config:
    meta = read_checkpoint(checkpoint).get('meta') or {}
    path = Path(checkpoint).expanduser().resolve()
    if path.name == WEIGHTS and path.with_name(CONFIG).is_file():
        meta = dict(cfg=path.with_name(CONFIG).read_text('utf-8'))
    recorded = recorded_config(meta)
    if (
        'model' not in recorded
        or recorded.get('default_scope') not in _MODULES
    ):
        raise ValueError(
            f'{checkpoint} records no config of mmseg or mmpretrain, as a '
            'checkpoint from training or from `convert` does. Use one of '
            'those, or for predict name the config first.'
        )
    _check_plain(recorded, checkpoint)
    for module in _MODULES[recorded['default_scope']]:
        import_module(module)
    return Config(recorded)


def _check_plain(value: Any, checkpoint: str) -> None:
    kind = value.get('type', 'None') if isinstance(value, Mapping) else 'None'
    if isinstance(value, Unreadable) or not _CLASS.fullmatch(str(kind)):
        raise ValueError(
            f"{checkpoint}'s config holds code, or names a class of another "
            'package. It is not run from a checkpoint: use the config file.'
        )
    items = value.values() if isinstance(value, Mapping) else value
    if isinstance(value, Mapping | list | tuple):
        for item in items:
            _check_plain(item, checkpoint)
