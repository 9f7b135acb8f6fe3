"""Satellite images of Dubai, in the folders in which they are published."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from mmdicattn.io.folders import pairing_key
from mmdicattn.registry import DATASETS

from .folder import SegFolder

# The set's classes.json lists other colours than its masks hold.
_COLOURS = dict(
    building=(60, 16, 152),
    land=(132, 41, 246),
    road=(110, 193, 228),
    vegetation=(254, 221, 58),
    water=(226, 169, 41),
)
_UNLABELLED = (155, 155, 155), (0, 0, 0)


@DATASETS.register_module()
class DubaiDataset(SegFolder):
    """Eight scenes, each in a folder ``Tile N`` and cut into nine parts.

    Args:
        parts: The parts to take from every scene, from 1 to 9.
        **kwargs: Those of mmseg's ``BaseSegDataset``, with ``data_root``.
    """

    METAINFO = dict(classes=tuple(_COLOURS), palette=list(_COLOURS.values()))

    def __init__(self, *, parts: Sequence[int], **kwargs: Any) -> None:
        self._stems = {f'image_part_{part:03}' for part in parts}
        encoding = dict(form='colours', ignore=_UNLABELLED)
        super().__init__(encoding=encoding, **kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        if not (scenes := sorted(Path(self.data_root).glob('Tile *'))):
            raise FileNotFoundError(
                f'{Path(self.data_root).absolute()} holds no folder "Tile 1". '
                'Put the eight of the Dubai set there, or set data_root.'
            )
        return [
            sample
            for scene in scenes
            for sample in self._pair(scene / 'images', scene / 'masks')
            if pairing_key(Path(sample['img_path']).name) in self._stems
        ]
