"""The config that a checkpoint records, read without running its text."""

from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdicattn.compat.plain_config import check_plain, parse_config

# `convert` writes its config beside its weights, under these names.
CONFIG, WEIGHTS = 'config.py', 'weights.pth'
_MODULES = dict(
    mmseg=['mmdicattn.seg'], mmpretrain=['mmdicattn.cls', 'mmdicattn.points']
)


def recorded_config(meta: Mapping[str, Any]) -> dict[str, Any]:
    """Return the config's top-level values, or none if it has no config."""
    text = meta.get('cfg') or meta.get('config')  # mmengine's, or mmcv 1's
    return parse_config(text)


def checked_config(meta: Mapping[str, Any], source: str) -> dict[str, Any]:
    """Return the recorded values that are safe to build."""
    # A metric may name a folder to write to.
    values = {
        key: value
        for key, value in recorded_config(meta).items()
        if not key.endswith('_evaluator')
    }
    check_plain(values, source)
    return values


def config_from_checkpoint(meta: Mapping[str, Any], checkpoint: str) -> Config:
    """Return the config of a checkpoint from training or ``convert``."""
    path = Path(checkpoint).expanduser().resolve()
    if path.name == WEIGHTS and path.with_name(CONFIG).is_file():
        meta = dict(cfg=path.with_name(CONFIG).read_text('utf-8'))
    recorded = checked_config(meta, checkpoint)
    scope = recorded.get('default_scope')
    if 'model' not in recorded or scope not in _MODULES:
        raise ValueError(
            f'{checkpoint} records no config of mmseg or mmpretrain, as a '
            'checkpoint from training or from `convert` does. Use one of '
            'those, or name the config first.'
        )
    for module in _MODULES[scope]:
        import_module(module)
    return Config(recorded)
