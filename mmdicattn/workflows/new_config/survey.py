"""One pass over every image and mask, to gather what a config needs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Set

import numpy as np
from rich.console import Console
from rich.progress import track

from mmdicattn.io.encoding import Encoding
from mmdicattn.io.folders import Split
from mmdicattn.io.masks import Colour, Mask, MaskFile, MaskValues, merge_values
from mmdicattn.io.problems import BadData, catch_bad_data, raise_problems
from mmdicattn.io.tiles import Shape

from .bands import BandSurvey


class Survey:
    """The images' sizes and bands, and the values of every mask."""

    def __init__(
        self, splits: Mapping[str, Split], exif: str | None, bands: BandSurvey
    ) -> None:
        self.masks: dict[tuple[str, str], MaskValues] = {}  # By split, image.
        self.pixels: Counter[Colour] = Counter()
        # The pixels whose four neighbours have the same colour.
        self.interior_pixels: Counter[Colour] = Counter()
        # The training images, by the hash of their pixels.
        self.copies: dict[bytes, list[str]] = defaultdict(list)
        self.sizes: list[Shape] = []
        self._exif, self._bands = exif, bands

        work = [(split, x) for split in splits for x in splits[split].names]
        bar, problems = Console(stderr=True), list[str]()
        for split, name in track(work, 'Reading', console=bar):
            with catch_bad_data(problems.append):
                self._read(split, splits[split], name)
        raise_problems(problems)

    def median_size(self) -> tuple[int, int]:
        """The median short side and long side."""
        short, long = np.median(np.sort(self.sizes), 0)
        return int(short), int(long)

    def training_labels(self, encoding: Encoding) -> dict[str, Set[object]]:
        """Check every mask's values, and return each training one's labels."""
        labels: dict[str, Set[object]] = {}
        problems: list[str] = []
        for (split, name), mask in self.masks.items():
            with catch_bad_data(problems.append):
                found = set(encoding.labels(mask).tolist())
                if split == 'train':
                    labels[name] = found - {encoding.ignore_index}
        raise_problems(problems)
        if len(set().union(*labels.values())) < 2:
            raise BadData(
                'The training masks hold fewer than two classes, so there is '
                'nothing to learn. Check --classes and --ignore: the '
                'background is a class too.'
            )
        return labels

    def class_pixels(self, encoding: Encoding) -> np.ndarray:
        """Return each class's pixels, and below them the interior ones."""
        labels = {
            colour: label
            for mask in self.masks.values()
            for colour, label in zip(
                mask.colours, encoding.labels(mask), strict=True
            )
        }
        counts = np.zeros((2, len(encoding.palette)), np.int64)
        for colour, label in labels.items():
            if label != encoding.ignore_index:
                counts[:, label] += (
                    self.pixels[colour],
                    self.interior_pixels[colour],
                )
        return counts

    def _read(self, split: str, files: Split, name: str) -> None:
        path = files.images / name
        shape, orientation, digest = self._bands.add(path, split == 'train')
        if split == 'train':
            self.copies[digest].append(name)
        self.sizes.append(shape)
        if files.masks is not None:
            file, parts = MaskFile(files.masks / files.mask_names[name]), []
            file.rotation(path, shape, orientation, self._exif)
            for mask in map(file.read, file.chunks()):
                parts.append(mask.values)
                self._count_pixels(mask)
            self.masks[split, name] = merge_values(parts)

    def _count_pixels(self, mask: Mask) -> None:
        index, colours = mask.indices, mask.values.colours
        middle = index[1:-1, 1:-1]
        is_inner = (middle == index[:-2, 1:-1]) & (middle == index[2:, 1:-1])
        is_inner &= (middle == index[1:-1, :-2]) & (middle == index[1:-1, 2:])
        inner = middle[is_inner]
        tallies = (self.pixels, index), (self.interior_pixels, inner)
        for tally, found in tallies:
            counts = np.bincount(found.ravel(), minlength=len(colours))
            for colour, count in zip(colours, counts.tolist(), strict=True):
                tally[colour] += count
