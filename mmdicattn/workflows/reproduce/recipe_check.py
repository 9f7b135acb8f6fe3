"""Refusing to mix the runs of different recipes in one folder.

Each run's folder holds the config that it ran with. Only the settings that
decide the result are compared, so that runs can resume under a later release.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from mmdicattn.checkpoint.config import recorded_config

from .records import read_records
from .runs import IGNORED_KEYS, Recipe, Run

_UNSET = 'not set'
# The config keys with these prefixes decide the result. So do the batch size
# and the precision, which are among the recipe's flags.
_COMPARED_KEYS = (
    'custom_hooks.',
    'data_preprocessor.',
    'model.',
    'optim_wrapper.accumulative_counts.',
    'optim_wrapper.clip_grad.',
    'optim_wrapper.optimizer.',
    'optim_wrapper.paramwise_cfg.',
    'param_scheduler.',
    'test_cfg.',
    'test_dataloader.dataset.',
    'train_cfg.max_',
    'train_dataloader.dataset.',
    'train_dataloader.drop_last.',
    'train_dataloader.sampler.',
)


def check_unchanged(recipe: Recipe) -> None:
    """Refuse a recipe if a run, finished or not, began with another."""
    for folder in sorted(recipe.folder.glob('*/')):
        if changes := _changes(folder, recipe):
            raise ValueError(
                f'The runs in {recipe.folder} had another config, '
                f'--cfg-options or --amp: {changes[0]}. Give the same again '
                'to resume, or another --work-dir.'
            )


def fingerprint(recipe: Recipe) -> str:
    """Hash the settings that decide the result, for a run's record."""
    content = [_compared_settings(recipe.cfg), _flatten(recipe.flags)]
    text = json.dumps(content, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def _changes(folder: Path, recipe: Recipe) -> list[str]:
    records = read_records(folder.glob('*.record.json'))
    if not records and not any(folder.glob('*.pth')):
        return []
    # It has a number if `run.py` was not this release's to replace.
    path = max([folder / 'run.py', *folder.glob('run_[0-9].py')])
    text = path.read_text('utf-8') if path.exists() else ''
    stored = recorded_config(dict(cfg=text))
    recorded = asdict(records[0]) if records else _stored_flags(stored)
    before, now = (
        _flatten({key: flags[key] for key in recipe.flags if key in recorded})
        for flags in (recorded, recipe.flags)
    )
    if before != now or not stored:
        return _differences(before, now)

    # A search and a final run can share a folder, and either wrote the file.
    one_process = replace(recipe, settings=replace(recipe.settings, nproc=1))
    lr = stored['optim_wrapper']['optimizer']['lr']
    runs = [Run(one_process, x, lr, seed=0) for x in ('final', 'search')]
    before = _compared_settings(stored)
    changes = [
        _differences(before, _compared_settings(run.config()))
        for run in runs
        if run.is_search_only == folder.name.endswith('-search')
    ]
    return min(changes, key=len, default=[])


def _stored_flags(stored: Mapping[str, Any]) -> dict[str, Any]:
    """Read a run's flags. Release 0.1.0 stored none, so infer those."""
    flags = {}
    if 'launcher' in stored:
        flags['amp'] = stored['optim_wrapper']['type'] == 'AmpOptimWrapper'
    if stored.get('launcher') == 'none':
        flags['batch_size'] = stored['train_dataloader']['batch_size']
    return stored.get('reproduce', flags)


def _compared_settings(cfg: Any) -> dict[str, Any]:
    return {
        # mmdicattn.X gives the same results as X of mmseg or mmpretrain.
        key: value.removeprefix('mmdicattn.') if type(value) is str else value
        for key, value in _flatten(dict(cfg)).items()
        if f'{key}.'.startswith(_COMPARED_KEYS) and key != 'test_cfg.type'
    }


def _flatten(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Key each value by its dotted path, and drop the ignored keys."""

    def leaves(value: Any, path: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, list | tuple):
            value = dict(enumerate(value))
        if isinstance(value, Mapping):
            for key, item in value.items():
                yield from leaves(item, f'{path}.{key}')
        elif IGNORED_KEYS.isdisjoint(path.split('.')):
            yield path[1:], value

    return dict(leaves(settings, ''))


def _differences(
    before: Mapping[str, Any], now: Mapping[str, Any]
) -> list[str]:
    return [
        f'{key} was {old}, and is {new} now'
        for key in sorted({*before, *now})
        if (old := before.get(key, _UNSET)) != (new := now.get(key, _UNSET))
    ]
