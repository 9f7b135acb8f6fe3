"""The files that a config stands for, which no command may replace."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdicattn.io.folders import is_image_file, walk
from mmdicattn.runtime.data_folders import datasets_in


def config_files(*configs: Config) -> Iterator[Path]:
    """Yield the configs, their bases, and all splits' lists and images."""
    for cfg in configs:
        # mmengine puts each file's path on the line above its text.
        lines = [cfg.filename or '', *(cfg.text or '').splitlines()]
        yield from map(Path, filter(os.path.isfile, lines))
        for place in data_places(cfg):
            yield place
            yield from (place / x for x in walk(place) if is_image_file(x))


def data_places(cfg: Config) -> list[Path]:
    """List the folders and the annotation files of all splits."""
    places = set()
    for split in 'train', 'val', 'test':
        for dataset in datasets_in(cfg.get(f'{split}_dataloader') or {}):
            prefix = dataset.get('data_prefix') or ''
            parts = prefix.values() if isinstance(prefix, dict) else [prefix]
            for part in *parts, dataset.get('ann_file') or None:
                if isinstance(part, str):
                    places.add(Path(dataset.get('data_root') or '', part))
    return sorted(places)


def inference_settings(cfg: Config) -> dict[str, Any]:
    """Pick the values that decide a model's predictions and scores."""
    keys = 'model', 'data_preprocessor', 'test_cfg', 'test_evaluator'
    loader = cfg.get('test_dataloader') or cfg.get('val_dataloader') or {}
    values = {key: cfg.get(key) for key in keys}
    return _sorted(dict(values, dataset=loader.get('dataset')))


def _sorted(value: Any) -> Any:
    """A dumped config has its keys in another order than its source."""
    if isinstance(value, Mapping):
        return {key: _sorted(value[key]) for key in sorted(value, key=str)}
    return [*map(_sorted, value)] if isinstance(value, list | tuple) else value
