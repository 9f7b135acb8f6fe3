"""A config's pipelines, for images that are already in memory."""

from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.dataset import Compose


def type_name(cfg: Mapping[str, Any]) -> str:
    """The class that a config builds, without its scope."""
    kind = cfg['type']
    return getattr(kind, '__name__', kind).rpartition('.')[2]


def dataset_of(cfg: Config, *splits: str) -> Any:
    """The dataset with a pipeline, in the first of the splits that exists."""
    loaders = (cfg.get(f'{split}_dataloader') for split in splits)
    dataset = next(filter(None, loaders), {}).get('dataset')
    while dataset and 'pipeline' not in dataset:  # It wraps others.
        dataset = dataset.get('dataset') or dataset.get('datasets', [None])[0]
    if not dataset:
        raise ValueError(
            f'The config has no {splits[0]}_dataloader.dataset.pipeline, '
            'which tells how to prepare an image.'
        )
    return dataset


def image_pipeline(dataset: Any) -> Compose:
    return Compose([x for x in dataset.pipeline if 'Load' not in type_name(x)])
