"""Telling masks and other files of labels from a set's images."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mmdicattn.io.folders import is_image_file, pairing_key, walk
from mmdicattn.io.masks import MaskFile
from mmdicattn.io.problems import BadData
from mmdicattn.io.tiles import Shape

MASK_WORDS = re.compile(
    r'annot|segmentation|truth|'
    r'(?<![a-z])(masks?|label(s|\w*ids)?|segs?|gt(fine|coarse)?)(?![a-z])',
    re.I,
)
LABEL_STUDIO = re.compile(r'task-\d+-annotation-')
# The files in which other tools keep labels, and what they usually hold.
_OTHER_LABELS = {
    '.json': 'but not of COCO, labelme or GeoJSON',
    '.xml': "but not CVAT's",
    '.txt': "but not YOLO's",
    '.mat': 'from MATLAB',
    '.npy': 'from NumPy',
}


class Flatness(NamedTuple):
    """What a picture's pixels say about its being a mask."""

    shape: Shape | None = None
    is_flat: bool = False  # Most pixels equal their neighbour.
    levels: int = 0

    @classmethod
    def of(cls, path: Path) -> 'Flatness':
        with suppress(BadData):
            file = MaskFile(path, soft=True)
            values, index = file.read(file.chunks()[0])
            is_flat = (index[:, 1:] == index[:, :-1]).sum() > 0.7 * index.size
            return cls(file.shape, is_flat, len(values.numbers))
        return cls()

    def is_mask_beside(self, image: 'Flatness') -> bool:
        """Drawings are flat too, but have more levels, or are all flat."""
        return self.is_flat and 1 < self.levels <= 32 and not image.is_flat


def other_labels(folder: Path, images: Sequence[str]) -> str | None:
    """Say what ``folder`` has for these images, if not one mask for each."""
    names = sorted(walk(folder))
    if any(map(LABEL_STUDIO.search, names)):
        return (
            f"{folder} holds Label Studio's brush masks: one for each class, "
            'named by the task and not by the image. Its JSON export tells '
            "each task's image. Merge the masks into one for each image, "
            'under the name of that image.'
        )
    stems = {x for name in images for x in (_stem(name), Path(name).name)}
    has_pictures = any(map(is_image_file, names))
    for name in names:
        kind = _OTHER_LABELS.get(Path(name).suffix.lower())
        if kind and (
            _stem(name) in stems or 'annotations' in name or not has_pictures
        ):
            return (
                f'The labels in {folder} are files like {name}, {kind}. A '
                'segmenter needs one of the formats that docs/own-data.md '
                'lists, or a mask for each image.'
            )
    return None


def _stem(name: str) -> str:
    return pairing_key(name).rpartition('/')[2]
