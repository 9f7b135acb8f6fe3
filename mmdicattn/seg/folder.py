"""A folder of images, and a folder of their masks."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from mmseg.datasets import BaseSegDataset, LoadAnnotations

from mmdicattn.engine.views import ViewsMixin
from mmdicattn.io.drawn.export import list_entries, pairs_of
from mmdicattn.io.encoding import Encoding
from mmdicattn.io.folders import Rule, find_split
from mmdicattn.io.problems import BadData, raise_problems
from mmdicattn.io.reader import open_image
from mmdicattn.registry import DATASETS

_MAX_HEADERS = 512


@DATASETS.register_module()
class SegFolder(ViewsMixin, BaseSegDataset):
    """Pairs images and masks by name, whatever their extensions.

    Its pipeline reads them with ``LoadImage`` and ``LoadMask``.

    Args:
        encoding: What the masks hold: its ``form``, each class's ``values``,
            the values to ``ignore``, ``exif`` and ``threshold``. Defaults to
            values from 0, with 255 ignored.
        tags: What ends the names of the images and of the masks, such as
            ``('', '_mask')``.
        patterns: In place of tags, the paths of the images and of the masks
            below their folders, such as ``('*.jpg', '*_mask.png')``. A pair's
            stars stand for the same text. The folders may be one.
        format: In place of masks, an export of drawn labels: 'coco', 'cvat',
            'geojson', 'labelme' or 'yolo'. The encoding's form is 'shapes'.
        subset: Its 'train', 'val' or 'test' images. Defaults to all.
        exclude: A list of the images to leave out, such as the validation's.
        **kwargs: ``views``, and those of mmseg's ``BaseSegDataset``:
            ``data_prefix`` for the folders, ``metainfo`` for the classes and
            their palette, and ``ann_file`` for a list of the images to use.
    """

    # check-data replaces this, to continue after a problem.
    on_problems = staticmethod(raise_problems)

    def __init__(
        self,
        *,
        encoding: Mapping[str, Any] | None = None,
        tags: Sequence[str] = ('', ''),
        patterns: Sequence[str] | None = None,
        format: str | None = None,
        subset: str | None = None,
        exclude: str | None = None,
        lazy_init: bool = False,
        **kwargs: Any,
    ) -> None:
        for key in filter(kwargs.get, ['ignore_index', 'reduce_zero_label']):
            raise ValueError(
                f'SegFolder takes no {key}. List the values that are not '
                'labelled in encoding=dict(ignore=[...]).'
            )
        super().__init__(lazy_init=True, **kwargs)
        steps = self.pipeline.transforms
        if any(isinstance(step, LoadAnnotations) for step in steps):
            raise ValueError(
                "LoadAnnotations would not heed SegFolder's encoding. Put "
                'mmdicattn.LoadMask in its place.'
            )
        self._rule, self.exclude = Rule(tags, patterns, format), exclude
        self.format, self._subset = format, subset
        palette, names = map(self._metainfo.get, ['palette', 'classes'])
        self._encoding = Encoding(palette, names=names, **encoding or {})
        self.ignore_index = self._encoding.ignore_index
        # Checkpoints keep it, for `predict`.
        self._metainfo['mask_encoding'] = self._encoding.settings()
        self.METAINFO = self._metainfo  # mmseg's tools read the classes here.
        if not lazy_init:
            self.full_init()
            self._record_image_sizes()

    def _record_image_sizes(self) -> None:
        """By these, ``predict`` tells that an image is of an unusual size."""
        sizes = []
        for index in range(0, len(self), len(self) // _MAX_HEADERS + 1):
            with suppress(BadData):  # It is reported when it is read.
                path = self.get_data_info(index)['img_path']
                sizes.append(sorted(open_image(path).shape))
        if sizes:
            ends = (end(sizes, key=math.prod) for end in (min, max))
            self._metainfo['image_sizes'] = [*ends]

    def load_data_list(self) -> list[dict[str, Any]]:
        images = Path(self.data_prefix['img_path'])
        return self._pair(images, Path(self.data_prefix['seg_map_path']))

    def _pair(self, images: Path, masks: Path) -> list[dict[str, Any]]:
        lists = (Path(x) if x else None for x in (self.ann_file, self.exclude))
        pairs = None
        if self.format:
            entries = list_entries(images, masks, self.format)
            if not (pairs := pairs_of(entries, masks, self._subset)):
                raise BadData(f'{masks} has no subset {self._subset!r}.')
        split, problems = find_split(
            images, masks, self._rule, *lists, pairs=pairs
        )
        self.on_problems(problems)
        return [
            dict(
                img_path=str(images / image),
                seg_map_path=str(masks / mask),
                seg_fields=[],
            )
            for image, mask in split.mask_names.items()
        ]

    def get_data_info(self, idx: int) -> dict[str, Any]:
        return dict(super().get_data_info(idx), mask_encoding=self._encoding)
