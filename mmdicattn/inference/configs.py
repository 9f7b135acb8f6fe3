"""Finding the task, the dataset and the pipeline in a config."""

from collections.abc import Mapping
from typing import Any

SEGMENTATION, CLASSIFICATION = 'segmentation', 'classification'
CLOUDS, DETECTION = 'point cloud classification', 'detection'


def task_of(cfg: Mapping[str, Any]) -> str:
    tasks: Any = dict(mmseg=SEGMENTATION, mmdet=DETECTION)
    if task := tasks.get(cfg.get('default_scope')):
        return task
    steps = _first_dataset(cfg, 'test', 'val', 'train').get('pipeline') or []
    takes_points = any(step.get('input_key') == 'points' for step in steps)
    return CLOUDS if takes_points else CLASSIFICATION


def require_task(task: str, feature: str, *tasks: str) -> None:
    if task not in tasks:
        raise ValueError(
            f'{feature} is for {" or ".join(tasks)}, but this model is for '
            f'{task}.'
        )


def type_name(cfg: Mapping[str, Any]) -> str:
    """The class that a config builds, without its scope."""
    kind = cfg['type']
    return getattr(kind, '__name__', kind).rpartition('.')[2]


def dataset_of(cfg: Mapping[str, Any], *splits: str) -> Any:
    """The dataset with a pipeline, in the first of the splits that exists."""
    if not (dataset := _first_dataset(cfg, *splits)):
        raise ValueError(
            f'The config has no {splits[0]}_dataloader.dataset.pipeline, '
            'which tells how to prepare an input.'
        )
    return dataset


def head_of(cfg: Mapping[str, Any]) -> Mapping[str, Any]:
    """The config of the head that predicts, the last of a cascade."""
    head = cfg['model'].get('decode_head') or cfg['model'].get('head') or {}
    return head[-1] if isinstance(head, list | tuple) else head


def scored_split(cfg: Mapping[str, Any]) -> str:
    """Return 'test', unless the config tests on another of its sets."""
    if 'scored_split' in cfg:
        return cfg['scored_split']
    val, test = (
        dict(
            _first_dataset(cfg, split),
            pipeline=None,
            test_mode=None,
            indices=None,
        )
        for split in ('val', 'test')
    )
    return 'validation' if val == test else 'test'


def _first_dataset(cfg: Mapping[str, Any], *splits: str) -> Any:
    loaders = (cfg.get(f'{split}_dataloader') for split in splits)
    loader: Any = next(filter(None, loaders), {})
    dataset = loader.get('dataset')
    while dataset and 'pipeline' not in dataset:  # It wraps others.
        dataset = dataset.get('dataset') or dataset.get('datasets', [None])[0]
    return dataset or {}
