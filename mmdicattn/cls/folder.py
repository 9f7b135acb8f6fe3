"""A folder of class folders."""

from pathlib import Path
from typing import Any

from mmpretrain.datasets import BaseDataset

from mmdicattn.engine.views import ViewsMixin
from mmdicattn.io.folders import (
    Rule,
    canonical,
    class_of,
    find_split,
    list_images,
)
from mmdicattn.io.problems import raise_problems
from mmdicattn.registry import DATASETS


@DATASETS.register_module()
class ImageFolder(ViewsMixin, BaseDataset):
    """Images in ``data_root/CLASS``, at any depth below it.

    Args:
        data_root: The folder of the class folders.
        ann_file: A list of the images to use. Defaults to all.
        exclude: A list of the images to leave out, such as the validation's.
        **kwargs: ``views``, and those of mmpretrain's ``BaseDataset``.
            ``classes`` defaults to the folders' names in sorted order.
    """

    # check-data replaces this, to continue after a problem.
    on_problems = staticmethod(raise_problems)

    def __init__(
        self,
        data_root: str,
        ann_file: str = '',
        exclude: str | None = None,
        **kwargs: Any,
    ) -> None:
        self.exclude = exclude
        super().__init__(ann_file, data_root=data_root, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        root = Path(self.data_root)
        lists = (Path(x) if x else None for x in (self.ann_file, self.exclude))
        split, problems = find_split(root, None, Rule(), *lists)
        if not (classes := self._metainfo.get('classes')):
            folders = filter(None, map(class_of, list_images(root)))
            classes = self._metainfo['classes'] = tuple(sorted({*folders}))
        labels = {canonical(name): i for i, name in enumerate(classes)}
        samples = []
        for name in split.names:
            if (label := labels.get(class_of(name) or '')) is None:
                problems.append(
                    f'{root / name} is not in the folder of a known class. '
                    "Move it to one, or add its folder to the config's "
                    'classes.'
                )
            else:
                samples.append(dict(img_path=str(root / name), gt_label=label))
        self.on_problems(problems)
        return samples
