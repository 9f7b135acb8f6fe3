"""A config's pipelines, for images that are already in memory."""

import re
from collections.abc import Mapping
from typing import Any

from mmengine.config import Config
from mmengine.dataset import Compose, default_collate, pseudo_collate

from mmdicattn.io.rasters import Reading

_SKIPPED = re.compile('Load|Mosaic')


def type_name(cfg: Mapping[str, Any]) -> str:
    """The class that a config builds, without its scope."""
    kind = cfg['type']
    return getattr(kind, '__name__', kind).rpartition('.')[2]


def dataset_of(cfg: Config, *splits: str) -> Any:
    """The dataset with a pipeline, in the first of the splits that exists."""
    loaders = (cfg.get(f'{split}_dataloader') for split in splits)
    loader: Any = next(filter(None, loaders), {})
    dataset = loader.get('dataset')
    while dataset and 'pipeline' not in dataset:  # It wraps others.
        dataset = dataset.get('dataset') or dataset.get('datasets', [None])[0]
    if not dataset:
        raise ValueError(
            f'The config has no {splits[0]}_dataloader.dataset.pipeline, '
            'which tells how to prepare an input.'
        )
    return dataset


def image_pipeline(dataset: Any) -> Compose:
    """Leave out the steps that read files, and those that mix several."""
    steps = dataset.pipeline
    return Compose([x for x in steps if not _SKIPPED.search(type_name(x))])


def loader_arguments(dataset: Any) -> dict[str, Any]:
    """How the pipeline reads files: what it gives to ``Reading``."""
    names, steps = ('LoadImage', 'LoadCrop'), dataset.pipeline
    step: Any = next((x for x in steps if type_name(x) in names), {})
    return {k: v for k, v in step.items() if k in Reading.__annotations__}


def reading_of(dataset: Any) -> Reading:
    return Reading.of(loader_arguments(dataset))


def takes_clouds(cfg: Config) -> bool:
    """Whether the model reads point clouds, and not images."""
    try:
        steps = dataset_of(cfg, 'test', 'val', 'train').pipeline
    except ValueError:
        return False
    return any(step.get('input_key') == 'points' for step in steps)


def refuse_clouds(cfg: Config, what: str) -> None:
    if takes_clouds(cfg):
        raise ValueError(f'{what} serves images only, and not point clouds.')


def collate(cfg: Config, samples: list[Any]) -> Any:
    """mmpretrain's preprocessor would stack images, but not clouds."""
    return (default_collate if takes_clouds(cfg) else pseudo_collate)(samples)


def outputs_rgb(dataset: Any) -> bool:
    """Whether the dataset's pipeline gives the model RGB, and not BGR."""
    # Files are decoded as BGR, but CIFAR is stored as RGB arrays.
    steps = map(type_name, dataset.pipeline)
    return 'FileToRGB' in steps or type_name(dataset).startswith('CIFAR')
