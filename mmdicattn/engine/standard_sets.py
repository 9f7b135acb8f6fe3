"""Noticing a standard data set that has the wrong number of samples."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple


class _Standard(NamedTuple):
    name: str
    # Each split's count, followed by the other counts of a complete copy.
    counts: Mapping[str, tuple[int, ...]]
    # A user's own data may reuse the class. The set's own paths match this.
    mark: str = ''
    unit: str = 'images'


_CIFAR = dict(train=(50_000,), test=(10_000,))
_STANDARDS = dict(
    ADE20KDataset=_Standard(
        'ADE20K',
        dict(training=(20_210,), validation=(2000,)),
        r'(?<![a-z])ade(?![a-z])|adechallenge',
    ),
    CIFAR10=_Standard('CIFAR-10', _CIFAR),
    CIFAR100=_Standard('CIFAR-100', _CIFAR),
    CamVidDataset=_Standard(
        'CamVid', dict(train=(367,), val=(101,), test=(233,)), 'camvid'
    ),
    CityscapesDataset=_Standard(
        'Cityscapes',
        dict(train=(2975,), val=(500,), test=(1525,)),
        'cityscapes',
    ),
    # mmdet's configs leave out the training images that have no object.
    CocoDataset=_Standard(
        'COCO', dict(train2017=(118_287, 117_266), val2017=(5000,)), 'coco'
    ),
    DubaiDataset=_Standard('Dubai', {}),
    ImageNet=_Standard(
        'ImageNet',
        dict(train=(1_281_167,), val=(50_000,)),
        r'imagenet(?!te)|ilsvrc',
    ),
    # The HDF5 copy lacks three of the meshes.
    ModelNet40=_Standard(
        'ModelNet40',
        dict(train=(9843, 9840), val=(2468,), test=(2468,)),
        'modelnet',
        'clouds',
    ),
    ScanObjectNN=_Standard(
        'ScanObjectNN',
        dict(train=(2309,), val=(581,), test=(581,)),
        unit='clouds',
    ),
)
_PB_T50_RS = dict(train=(11_416,), val=(2882,), test=(2882,))
_DUBAI_SCENES = 8


def wrong_counts(datasets: Iterable[Any]) -> str:
    """Describe in one line the splits of the wrong size, or return ''."""
    found: dict[str, list[str]] = {}
    for dataset in datasets:
        standard = _STANDARDS.get(type(dataset).__name__)
        if standard is None or _is_own_choice(dataset, standard):
            continue
        split, counts = _split_and_counts(dataset, standard)
        if counts and len(dataset) not in counts:
            found.setdefault(standard.name, []).append(
                f'{len(dataset):,} {standard.unit} in {split}, where the '
                f'full set has {counts[0]:,}'
            )
    return ' '.join(
        f'This {name} has {", and ".join(splits)}.'
        for name, splits in found.items()
    )


def _is_own_choice(dataset: Any, standard: _Standard) -> bool:
    """Whether it is a deliberate subset, or other data in the same layout."""
    is_listed = hasattr(dataset, 'seg_map_suffix') and dataset.ann_file
    classes = dataset.METAINFO.get('classes')
    first = dataset.get_data_info(0).get('img_path') if len(dataset) else ''
    return bool(
        dataset._indices is not None
        or (is_listed and Path(dataset.ann_file).is_file())
        or (classes and [*dataset.metainfo['classes']] != [*classes])
        or not re.search(standard.mark, f'{dataset.data_root} {first}', re.I)
    )


def _split_and_counts(
    dataset: Any, standard: _Standard
) -> tuple[str, tuple[int, ...] | None]:
    if standard.name == 'Dubai':
        parts = sorted(int(stem[-3:]) for stem in dataset._stems)
        return f'parts {parts}', (_DUBAI_SCENES * len(parts),)
    prefixes = dataset.data_prefix
    folder = prefixes.get('img_path') or prefixes.get('img') or ''
    split = getattr(dataset, 'split', None) or Path(folder).name
    is_perturbed = getattr(dataset, 'variant', None) == 'PB_T50_RS'
    return split, (_PB_T50_RS if is_perturbed else standard.counts).get(split)
