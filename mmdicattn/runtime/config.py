"""Finding a config, and applying the user's overrides to it."""

import copy
import os
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from io import StringIO
from os.path import expanduser
from pathlib import Path
from typing import Any, TypeAlias

from mmengine.config import Config
from mmengine.utils import import_modules_from_strings

from mmdicattn.migration import current_module
from mmdicattn.shipped import find_shipped

# A file, the name of a shipped config, or a config that is already loaded.
ConfigLike: TypeAlias = str | Path | Config


def load_config(
    config: ConfigLike,
    options: Mapping[str, Any] | None = None,
    split: str | None = None,
) -> Config:
    """Read a config, or copy a loaded one, and apply the overrides to it.

    ``split`` is 'train' or 'test', if the config is about to be run.
    """
    options = options or {}
    if isinstance(config, Config):
        cfg = copy.deepcopy(config)
    else:
        cfg = _read(str(config))
    override(cfg, options, split)
    _migrate_imports(cfg)
    # A loaded config may come from a checkpoint, which must import nothing.
    if not isinstance(config, Config) or 'custom_imports.imports' in options:
        _import_modules(cfg)
    if 'model' not in cfg:
        raise ValueError(
            f'{config_name(config)} has no `model`: it is incomplete.'
        )
    return cfg


def config_name(config: ConfigLike) -> str:
    """Name a config in an error message."""
    if isinstance(config, Config):
        return config.filename or 'The config'
    return str(config)


def config_stem(cfg: Config) -> str:
    return Path(cfg.filename or 'config').stem


def override(
    cfg: Config, options: Mapping[str, Any], split: str | None = None
) -> None:
    from .overrides import check_overrides  # It imports the Runner.

    check_overrides(cfg, options, split)
    cfg.merge_from_dict(options)
    _check_width(cfg.get('model', {}))


def _read(name: str) -> Config:
    name = expanduser(name)
    shipped = name.removeprefix('mmdicattn::')
    path = name if Path(name).is_file() else find_shipped(shipped)
    try:
        return Config.fromfile(path, import_custom_modules=False)
    except ModuleNotFoundError as error:
        # This is how mmengine reports a base config of a missing project.
        if not str(error).endswith(' manually'):
            raise
        project = str(error).split()[0]
        raise ValueError(
            f'{name} inherits from a config of {project}, which is not '
            f'installed. Run `pip install {project}`.'
        ) from None


def _migrate_imports(cfg: Config) -> None:
    imports = (cfg.get('custom_imports') or {}).get('imports')
    if isinstance(imports, list):
        cfg.custom_imports.imports = [current_module(str(x)) for x in imports]


def _import_modules(cfg: Config) -> None:
    if not (imports := cfg.get('custom_imports')):
        return
    # The fork prints as it is imported, and one process is enough for that.
    is_first = os.environ.get('LOCAL_RANK', '0') == '0'
    try:
        with redirect_stdout(sys.stdout if is_first else StringIO()):
            import_modules_from_strings(**imports)
    except ImportError as error:
        cause = error.__context__ or error  # mmengine's message drops it.
        if not isinstance(cause, ModuleNotFoundError):
            raise
        raise ValueError(
            f'The custom_imports of {config_name(cfg)} fail: {cause}. '
            'Install it, or add its folder to PYTHONPATH.'
        ) from error


def _check_width(model: Mapping[str, Any]) -> None:
    """A head of another width would fail deep inside a matrix product."""
    backbone, neck = model.get('backbone') or {}, model.get('neck')
    keeps_width = neck is None or neck == dict(type='GlobalAveragePooling')
    if backbone.get('type') != 'mmdicattn.DicAttnViT' or not keeps_width:
        return
    for name in ('decode_head', 'head'):
        reads = (model.get(name) or {}).get('in_channels')
        if type(reads) is int and reads != backbone.get('embed_dims', reads):
            raise ValueError(
                f'The backbone has embed_dims={backbone["embed_dims"]}, but '
                f'model.{name} has in_channels={reads}. Make them equal.'
            )
