"""The scan of every image and mask, and what a config needs of it."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import track

from mmdicattn.io.copies import SAME, share_detail, shared_between
from mmdicattn.io.drawn import DrawnLabels
from mmdicattn.io.encoding import Encoding
from mmdicattn.io.folders import Split
from mmdicattn.io.labels import open_labels
from mmdicattn.io.masks import Colour
from mmdicattn.io.problems import BadData, catch_bad_data, raise_problems
from mmdicattn.io.raster import Bands
from mmdicattn.io.reader import open_image
from mmdicattn.io.scan import (
    ImageStats,
    MaskStats,
    count_labels,
    scan_image,
    scan_labels,
)

from .drawn_classes import Tally

Key = tuple[str, str]  # A split, and an image's name in it.


class Survey:
    """The statistics of each image and of each mask.

    Args:
        splits: Their files.
        bands: Those to read. Defaults to all but alpha.
        exif, soft, class_property: As for ``open_labels``.
    """

    def __init__(
        self,
        splits: Mapping[str, Split],
        bands: Sequence[int] | None,
        exif: str | None,
        soft: bool,
        class_property: str | None,
    ) -> None:
        self._bands, self.drawn = bands, Tally()
        self.images: dict[Key, ImageStats] = {}
        self.masks: dict[Key, MaskStats] = {}
        keys = [(split, x) for split in splits for x in splits[split].names]
        bar, problems = Console(stderr=True), list[str]()
        for key in track(keys, 'Reading', console=bar):
            files, name = splits[key[0]], key[1]
            with catch_bad_data(problems.append):
                file = open_image(files.images / name)
                self.images[key] = scan_image(Bands(file, bands))[0]
                if files.masks:
                    path = files.masks / files.mask_names[name]
                    source = open_labels(
                        path, file.header, exif, soft, class_property
                    )
                    self.masks[key] = scan_labels(source)[0]
                    if isinstance(source, DrawnLabels):
                        self.drawn.add(source, self.masks[key])
        raise_problems(problems)
        self.sizes = np.array([x.header.shape for x in self.images.values()])

    def median_size(self) -> tuple[int, int]:
        """The median short side and long side."""
        short, long = np.median(np.sort(self.sizes), 0)
        return int(short), int(long)

    def refuse_copies(self) -> None:
        """Refuse a validation or test image that training has too."""
        images = [*self.images.values()]
        prints, splits = [x.fingerprint for x in images], [*self.images]
        pairs = shared_between([x == 'train' for x, _ in splits], prints, SAME)
        problems = [
            f'{images[j].header.path} is a copy of {images[i].header.path}.'
            for i, j in pairs
            if prints[i].digest == prints[j].digest
            or share_detail(*map(self._preview, (images[i], images[j])))
        ]
        heading = (
            'These images are also trained on, which would flatter the score. '
            'Keep each in one split, or pass --allow-copies:'
        )
        raise_problems(problems, heading)

    def training_labels(
        self, encoding: Encoding, heading: str
    ) -> dict[str, dict[Any, int]]:
        """Check every mask, and count each training one's pixels by class."""
        found, problems = {}, list[str]()
        for (split, name), mask in self.masks.items():
            with catch_bad_data(problems.append):
                labels = encoding.labels(mask.values)
                counts = count_labels(
                    labels, mask.pixels, len(encoding.palette)
                )
                if split == 'train':
                    present = np.flatnonzero(counts[:-1]).tolist()
                    found[name] = {x: int(counts[x]) for x in present}
        raise_problems(problems, heading)
        if len(set().union(*found.values())) < 2:
            raise BadData(
                'The training masks hold fewer than two classes, so there is '
                'nothing to learn. Check --classes and --ignore: the '
                'background is a class too.'
            )
        return found

    def class_pixels(self, encoding: Encoding, names: list[str]) -> np.ndarray:
        """Count each class's pixels, and interior ones, in training images."""
        count = len(encoding.palette)
        totals = np.zeros((2, count + 1), np.int64)
        for values, *counts in (self.masks['train', name] for name in names):
            labels = encoding.labels(values)
            totals += [count_labels(labels, x, count) for x in counts]
        return totals[:, :count]

    def colour_pixels(self) -> tuple[Counter[Colour], Counter[Colour]]:
        """Count each colour's pixels, and interior ones, in all masks."""
        totals = Counter[Colour](), Counter[Colour]()
        for values, *counts in self.masks.values():
            for total, own in zip(totals, counts, strict=True):
                for colour, count in zip(values.colours, own, strict=True):
                    total[colour] += int(count)
        return totals

    def _preview(self, image: ImageStats) -> np.ndarray:
        return scan_image(Bands(open_image(image.header.path), self._bands))[1]
