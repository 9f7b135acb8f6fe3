"""Refusing the overrides of ``--cfg-options`` that would change nothing."""

import difflib
import re
from collections.abc import Iterator, Mapping
from inspect import signature
from typing import Any

from mmengine.config import Config
from mmengine.hooks import CheckpointHook
from mmengine.runner import Runner

from mmdicattn.shipped import suggest

# The top-level keys that a runner or a command reads.
_LIVE_KEYS = {
    *(signature(Runner).parameters.keys() - {'cfg'}),
    'activation_checkpointing',
    'compile',
    'custom_imports',
    'efficient_conv_bn_eval',
    'find_unused_parameters',
    'model_wrapper_cfg',
    'runner_type',
    'strategy',
    'sync_bn',
    'tta_model',
    'tta_pipeline',
}
# Nothing checks the keys of these dicts, so a misspelt one would be ignored.
_UNCHECKED = {
    'auto_scale_lr': ['base_batch_size', 'enable'],
    'default_hooks.checkpoint': [*signature(CheckpointHook).parameters],
    'env_cfg': ['cudnn_benchmark', 'dist_cfg', 'mp_cfg', 'resource_limit'],
    'model.test_cfg': ['crop_size', 'mode', 'stride'],
}
# What decides a score, after 'val_' or 'test_'.
_SCORING = 'dataloader.dataset', 'evaluator'


def check_overrides(
    cfg: Config, options: Mapping[str, Any], split: str | None
) -> None:
    for key in options:
        problem = (
            _unread_key(key, cfg)
            or _shadowed_key(key, cfg, options)
            or _bad_path(key, cfg, options)
            or (split == 'test' and _validation_key(key, options))
        )
        if problem:
            raise ValueError(f'--cfg-options sets {key}, {problem}')


def _unread_key(key: str, cfg: Config) -> str | None:
    name, dot, rest = key.partition('.')
    if name in _LIVE_KEYS:
        return None
    if name not in cfg:
        return (
            f'but {name!r} is not a key of the config or of the Runner.'
            f'{suggest(name, _LIVE_KEYS)}'
        )
    keys = ', '.join(f'{x}{dot}{rest}' for x in _keys_using(name, cfg))
    return (
        f'but the config has already substituted the variable {name!r}, so '
        'nothing would change. Edit the config, or set the keys that use it'
        f'{keys and ": "}{keys}.'
    )


def _keys_using(variable: str, cfg: Config) -> list[str]:
    """Find the keys by their names in the config's text, or by their value.

    A dumped config no longer shows where a variable was used, and one number
    may be the value of unrelated keys.
    """
    value, word = cfg[variable], re.escape(variable)
    names = re.findall(rf'(\w+)=[^=#\n]*\b{word}\b(?!\s*=)', cfg.text)
    items = [*_walk({key: cfg[key] for key in cfg if key in _LIVE_KEYS})]
    named = [key for key, _ in items if key.rpartition('.')[2] in names]
    holding = [key for key, item in items if _holds(item, value)]
    if isinstance(value, Mapping | list):
        return holding or named
    return named or holding


def _walk(node: Any, prefix: str = '') -> Iterator[tuple[str, Any]]:
    """Yield each key that an override can name, with its value."""
    pairs = node.items() if isinstance(node, Mapping) else enumerate(node)
    for key, value in pairs:
        yield f'{prefix}{key}', value
        if isinstance(value, Mapping | list):
            yield from _walk(value, f'{prefix}{key}.')


def _holds(item: Any, value: Any) -> bool:
    if value and isinstance(value, Mapping) and isinstance(item, Mapping):
        return all(item.get(key) == value[key] for key in value)
    parts = (item, *item) if isinstance(item, tuple) else (item,)
    return any(type(x) is type(value) and x == value for x in parts)


def _shadowed_key(
    key: str, cfg: Config, options: Mapping[str, Any]
) -> str | None:
    """Find a key of the Runner that something else takes precedence over."""
    name = key.partition('.')[0]
    if name == 'launcher':
        return 'which the flag --launcher replaces. Use that.'
    if name == 'data_preprocessor' and name in (cfg.get('model') or {}):
        own = f'model.{key}'
        if own not in options:
            return f'but the model has its own. Set {own}.'
    if name == 'strategy' and 'runner_type' not in {*cfg, *options}:
        return 'which is read only with runner_type=FlexibleRunner.'
    return None


def _bad_path(key: str, cfg: Config, options: Mapping[str, Any]) -> str | None:
    """Follow the key as far as the config has it, and check the next name."""
    node: Any = cfg
    names = key.split('.')
    for depth, name in enumerate(names):
        parent = '.'.join(names[:depth])
        if options.get(f'{parent}._delete_'):
            return None
        if isinstance(node, list):
            if not (name.isdigit() and int(name) < len(node)):
                return (
                    f'but {parent} is a list of {len(node)}. Give an index '
                    'from 0 after it, or set the whole list.'
                )
            node = node[int(name)]
        elif not isinstance(node, Config | Mapping):
            return f'but {parent} is {node!r}, which can only be set whole.'
        elif name in node:
            node = node[name]
        else:
            known = (
                [*_UNCHECKED[parent], *node] if parent in _UNCHECKED else []
            )
            close = difflib.get_close_matches(name, known, 1, 0.8)
            if close and name not in known:
                return f'which nothing reads. Did you mean {close[0]}?'
            node = {}
    return None


def _validation_key(key: str, options: Mapping[str, Any]) -> str | None:
    """``test_dataloader = val_dataloader`` is a substitution too."""
    for part in _SCORING:
        is_set = any(x.startswith(f'test_{part}') for x in options)
        if key.startswith(f'val_{part}') and not is_set:
            own = key.replace('val_', 'test_', 1)
            return f'which a test does not read. Set {own}.'
    return None
