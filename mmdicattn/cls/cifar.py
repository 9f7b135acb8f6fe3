"""The CIFAR datasets, and transforms for their RGB arrays."""

import os
import pickle
import shutil
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.request import urlopen

import numpy as np
from mmcv.transforms import BaseTransform
from mmengine import dist
from mmpretrain import datasets
from mmpretrain.datasets.utils import check_integrity, extract_archive
from PIL import Image
from torchvision.transforms import AutoAugment, AutoAugmentPolicy

from mmdicattn.engine.shared_errors import failing_together
from mmdicattn.registry import DATASETS, TRANSFORMS

_ARRAY_NAMES = 'ndarray', 'dtype', 'scalar', '_reconstruct', '_frombuffer'
_TIMEOUT = 30  # Seconds of silence. A cluster's node may have no way out.


class _ArrayUnpickler(pickle.Unpickler):
    """Loads arrays only, as a file with no checksum must not run code."""

    def find_class(self, module: str, name: str) -> Any:
        builds_array = module.split('.')[0] == 'numpy' and name in _ARRAY_NAMES
        if builds_array or (module, name) == ('_codecs', 'encode'):
            return super().find_class(module, name)
        raise pickle.UnpicklingError(f'it would call {module}.{name}')


def _read_batch(path: Path, num_classes: int) -> list[dict[str, Any]]:
    with path.open('rb') as file:
        entries = _ArrayUnpickler(file, encoding='latin1').load()
    # A copy saved again from Python 3 often has bytes for keys.
    batch = {
        key.decode() if isinstance(key, bytes) else key: value
        for key, value in entries.items()
    }
    rows = np.asarray(batch['data'])
    labels = batch['fine_labels' if 'fine_labels' in batch else 'labels']
    if rows.dtype != np.uint8 or rows.shape != (len(labels), 3072):
        raise ValueError(
            f'expected {len(labels)} rows of 3072 bytes, found '
            f'{rows.dtype} of shape {rows.shape}'
        )
    if not all(0 <= label < num_classes for label in labels):
        raise ValueError(f'it has labels outside 0 to {num_classes - 1}')
    images = rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)
    return [
        dict(img=image, gt_label=int(label))
        for image, label in zip(images, labels, strict=True)
    ]


@DATASETS.register_module()
class CIFAR10(datasets.CIFAR10):
    """mmpretrain's CIFAR-10, checked by content rather than by checksum.

    It takes the same arguments, and downloads only into an empty place, once
    for each node that lacks the data.
    """

    def load_data_list(self) -> list[dict[str, Any]]:
        folder = Path(self.data_prefix['root'], self.base_folder)
        hint = f'Unpack {self.url} into {folder.parent}, or set data_root.'
        # The first node goes first, as the others may share its disk.
        for is_turn in dist.is_main_process(), _is_first_on_node():
            with failing_together():
                if self.download and is_turn and not any(folder.glob('*')):
                    self._fetch(folder, hint)
        with failing_together():
            return self._read(folder, hint)

    def _read(self, folder: Path, hint: str) -> list[dict[str, Any]]:
        samples = []
        files = self.train_list if self.split == 'train' else self.test_list
        for path in (folder / name for name, _ in files):
            if not path.is_file():
                raise FileNotFoundError(f'{path} is missing. {hint}')
            try:
                samples += _read_batch(path, len(self.METAINFO['classes']))
            except Exception as error:  # A bad pickle can raise anything.
                raise ValueError(
                    f'{path} is not a CIFAR batch ({error}). {hint}'
                ) from error
        return samples

    def _fetch(self, folder: Path, hint: str) -> None:
        """Fill the folder at once, so that nobody can find a part of it."""
        archive, target = folder.parent / self.filename, folder.resolve()
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with TemporaryDirectory(dir=target.parent) as private:
                if not archive.exists():  # A user's own needs no checksum.
                    archive = Path(private, self.filename)
                    self._download(archive)
                extract_archive(str(archive), private)
                Path(private, self.base_folder).replace(target)
        except Exception as error:
            if not any(folder.glob('*')):  # Another job may have been faster.
                raise FileNotFoundError(
                    f'{folder} is missing, and getting it from {archive.name} '
                    f'failed ({error}). {hint}'
                ) from error

    def _download(self, archive: Path) -> None:
        print(f'Downloading {self.url}', file=sys.stderr)
        with (
            urlopen(self.url, timeout=_TIMEOUT) as source,
            archive.open('wb') as file,
        ):
            shutil.copyfileobj(source, file)
        if not check_integrity(str(archive), self.tgz_md5):
            raise ValueError('the download has the wrong checksum')


def _is_first_on_node() -> bool:
    return os.environ.get('LOCAL_RANK', '0') == '0'


@DATASETS.register_module()
class CIFAR100(CIFAR10, datasets.CIFAR100):
    """The same for CIFAR-100, with its fine labels."""


class _AutoAugment(AutoAugment):
    # torchvision would tabulate the same magnitudes again for every image.
    _augmentation_space = cache(AutoAugment._augmentation_space)


@TRANSFORMS.register_module()
class CIFARAutoAugment(BaseTransform):
    """AutoAugment's CIFAR-10 policy, which mmpretrain does not ship."""

    def __init__(self) -> None:
        self._augment = _AutoAugment(AutoAugmentPolicy.CIFAR10, fill=[128] * 3)

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        image = Image.fromarray(results['img'])
        results['img'] = np.array(self._augment(image))
        return results


@TRANSFORMS.register_module()
class FileToRGB(BaseTransform):
    """Give an image decoded from a file (BGR) the order of CIFAR's (RGB).

    Without it, a CIFAR model predicts on files with red and blue swapped.
    """

    def transform(self, results: dict[str, Any]) -> dict[str, Any]:
        # Every OpenMMLab image loader sets ori_shape; CIFAR does not.
        if 'ori_shape' in results:
            results['img'] = np.ascontiguousarray(results['img'][..., ::-1])
        return results
