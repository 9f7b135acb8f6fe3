"""Point-cloud datasets: a user's folder, ModelNet40 and ScanObjectNN."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.logging import print_log
from mmpretrain.datasets import BaseDataset

from mmdicattn.io.clouds import (
    SUFFIXES,
    find_clouds,
    points_to_read,
    read_hdf5,
    shuffled,
)
from mmdicattn.io.folders import shuffle_key
from mmdicattn.io.text import read_lines
from mmdicattn.registry import DATASETS

from .reading import read_clouds

Samples = list[dict[str, Any]]
FilesByClass = dict[str, list[Path]]
FilesBySplit = dict[str, FilesByClass]

# The folders that can serve as each split, in order of preference.
_SPLITS = dict(train=['train'], val=['val', 'test'], test=['test', 'val'])
_MODELNET40 = """airplane bathtub bed bench bookshelf bottle bowl car chair
cone cup curtain desk door dresser flower_pot glass_box guitar keyboard lamp
laptop mantel monitor night_stand person piano plant radio range_hood sink
sofa stairs stool table tent toilet tv_stand vase wardrobe xbox"""
_SCANOBJECTNN = """bag bin box cabinet chair desk display door shelf table bed
pillow sink sofa toilet"""
_VARIANTS = dict(
    OBJ_ONLY='main_split_nobg/{}_objectdataset.h5',
    OBJ_BG='main_split/{}_objectdataset.h5',
    PB_T50_RS='main_split/{}_objectdataset_augmentedrot_scale75.h5',
)


class CloudDataset(BaseDataset):
    """Holds its clouds in memory, so that a bad one shows at the start.

    Args:
        data_root: The set's folder.
        split: ``'train'``, ``'val'`` or ``'test'``. A set that lacks one of
            the last two gives the other. Defaults to ``'train'``.
        **kwargs: Those of mmpretrain's ``BaseDataset``, such as ``pipeline``.
    """

    def __init__(
        self, data_root: str, split: str = 'train', **kwargs: Any
    ) -> None:
        if split not in ('train', 'val', 'test'):
            raise ValueError(
                f"split must be 'train', 'val' or 'test', got {split!r}."
            )
        self.split = split
        self._root = Path(data_root).expanduser()
        super().__init__('', data_root=str(self._root), **kwargs)

    def extra_repr(self) -> list[str]:
        return [f'Split: \t{self.split}', f'Root: \t{self.data_root}']

    def _from_files(self, labels: dict[Path, int]) -> Samples:
        clouds = read_clouds(list(labels), points_to_read(self.pipeline))
        return _samples(clouds, labels.values())

    def _from_folders(self, found: FilesBySplit, split: str) -> Samples:
        root, classes = self._root, self._metainfo['classes']
        if '' in found:
            note = f'{root} has no splits: a fifth is for testing.'
            print_log(note, 'current')
            found = _hold_out(found[''], root)
        files = next((found[x] for x in _SPLITS[split] if x in found), {})
        if not any(files.values()):
            raise ValueError(
                f'{root} has no {split} clouds. Give it train and test '
                'folders, or none and two clouds of a class at least.'
            )
        for name in sorted(set(files) - set(classes)):
            raise ValueError(
                f'{files[name][0]} is of the class {name!r}, which is not '
                f"one of the dataset's {len(classes)}: {', '.join(classes)}."
            )
        for name in sorted(set(files) - set(found.get('train', files))):
            raise ValueError(
                f'{files[name][0]} is of the class {name!r}, which has no '
                'training clouds. Is its folder spelled otherwise there?'
            )
        return self._from_files(
            {path: classes.index(x) for x in files for path in files[x]}
        )

    def _missing_data_error(self, what: str, remedy: str) -> FileNotFoundError:
        state = f'holds {what}' if self._root.is_dir() else 'is missing'
        return FileNotFoundError(
            f'The data folder {self._root.absolute()} {state}. {remedy} '
            'For data that lies elsewhere, pass --cfg-options '
            'train_dataloader.dataset.data_root=PATH, and likewise for the '
            'other dataloaders.'
        )


@DATASETS.register_module()
class PointFolder(CloudDataset):
    """Cloud files in ``SPLIT/CLASS``, in ``CLASS/SPLIT``, or in ``CLASS``.

    Without split folders, a fixed fifth of each class is the test set. The
    classes are the folders' names in sorted order, unless ``classes`` lists
    them. The other arguments are ``data_root`` and ``split``.
    """

    def load_data_list(self) -> Samples:
        found = _files_by_split(self._root)
        if not found:
            raise self._missing_data_error(
                'no class folder with clouds in it',
                f'A cloud is one of {", ".join(SUFFIXES)}.',
            )
        # Take the classes of every split, so that all splits share labels.
        names = {name for classes in found.values() for name in classes}
        self._metainfo.setdefault('classes', tuple(sorted(names)))
        return self._from_folders(found, self.split)


@DATASETS.register_module()
class ModelNet40(CloudDataset):
    """ModelNet40 as HDF5, as resampled text, or as the OFF meshes.

    ``data_root`` is the unpacked folder of any of the three, and ``split``
    is ``'train'`` or ``'test'``.
    """

    METAINFO = dict(classes=tuple(_MODELNET40.split()))

    def load_data_list(self) -> Samples:
        root, split = self._root, 'train' if self.split == 'train' else 'test'
        if files := sorted(root.glob(f'ply_data_{split}*.h5')):
            pairs = [read_hdf5(path, len(self.CLASSES)) for path in files]
            return [sample for pair in pairs for sample in _samples(*pair)]
        if (listing := root / f'modelnet40_{split}.txt').is_file():
            return self._from_files(self._label_listed(listing))
        if split in (found := _files_by_split(root)):
            return self._from_folders(found, split)
        raise self._missing_data_error(
            f'no ply_data_{split}*.h5, {listing.name} or CLASS/{split}/*.off',
            'Unpack modelnet40_ply_hdf5_2048.zip there, or '
            'modelnet40_normal_resampled.zip, or the meshes from '
            'https://modelnet.cs.princeton.edu.',
        )

    def _label_listed(self, listing: Path) -> dict[Path, int]:
        """A class is looked up by its name, so all layouts share labels."""
        labels = {}
        for number, line in read_lines(listing):
            name = line.strip()
            kind = name.rpartition('_')[0]
            if kind not in self.CLASSES:
                raise ValueError(
                    f'Line {number} of {listing}, {name!r}, names no class '
                    'of ModelNet40. A line reads like night_stand_0001.'
                )
            path = self._root / kind / f'{name}.txt'
            labels[path] = self.CLASSES.index(kind)
        if not labels:
            raise ValueError(f'{listing} lists no cloud.')
        return labels


@DATASETS.register_module()
class ScanObjectNN(CloudDataset):
    """ScanObjectNN's main split.

    Args:
        data_root: The folder that holds ``main_split`` and
            ``main_split_nobg``.
        split: ``'train'`` or ``'test'``. Defaults to ``'train'``.
        variant: ``'OBJ_ONLY'``, ``'OBJ_BG'`` or ``'PB_T50_RS'``. Defaults to
            ``'OBJ_ONLY'``.
    """

    METAINFO = dict(classes=tuple(_SCANOBJECTNN.split()))

    def __init__(
        self,
        data_root: str,
        split: str = 'train',
        variant: str = 'OBJ_ONLY',
        **kwargs: Any,
    ) -> None:
        if variant not in _VARIANTS:
            raise ValueError(
                f'variant must be one of {list(_VARIANTS)}, got {variant!r}.'
            )
        self.variant = variant
        super().__init__(data_root, split, **kwargs)

    def load_data_list(self) -> Samples:
        prefix = 'training' if self.split == 'train' else 'test'
        name = _VARIANTS[self.variant].format(prefix)
        if not (self._root / name).is_file():
            raise self._missing_data_error(
                f'no {name}',
                'Unpack h5_files.zip from '
                'https://hkust-vgd.github.io/scanobjectnn, so that it holds '
                'main_split and main_split_nobg.',
            )
        clouds, labels = read_hdf5(self._root / name, len(self.CLASSES))
        # The file may list an object's points before its background's.
        return _samples(shuffled(clouds), labels)


def _samples(clouds: Iterable[np.ndarray], labels: Iterable[int]) -> Samples:
    return [
        dict(points=cloud, gt_label=int(label))
        for cloud, label in zip(clouds, labels, strict=True)
    ]


def _files_by_split(root: Path) -> FilesBySplit:
    """Return each split's files. Without split folders, the key is ''."""
    found: FilesBySplit = {}
    for path in find_clouds(root):
        folders = list(path.relative_to(root).parts[:-1])
        named = [x for x in folders[:2] if x.lower() in _SPLITS]
        if named:
            folders.remove(named[0])
        if folders:
            split = named[0].lower() if named else ''
            found.setdefault(split, {}).setdefault(folders[0], []).append(path)
        elif named:
            raise ValueError(f'{path} is in no class folder. Move it to one.')
    if '' in found and len(found) > 1:
        stray = next(iter(found[''].values()))[0]
        raise ValueError(
            f'{stray} is in no train, val or test folder, though other '
            'clouds are. Move it to one.'
        )
    return found


def _hold_out(files: FilesByClass, root: Path) -> FilesBySplit:
    """Hold out a fifth of each class, and at least one of two clouds."""
    train, test = {}, {}
    for name, paths in files.items():
        drawn = sorted(paths, key=lambda x: shuffle_key(x.relative_to(root)))
        held = max(len(paths) // 5, len(paths) > 1)
        train[name], test[name] = sorted(drawn[held:]), sorted(drawn[:held])
    return dict(train=train, test=test)
