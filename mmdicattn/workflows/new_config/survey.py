"""One pass over every image and mask, to gather what a config needs."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set

import numpy as np
from rich.console import Console
from rich.progress import track

from mmdicattn.io.encoding import Encoding
from mmdicattn.io.folders import Split
from mmdicattn.io.masks import Colour, MaskFile, MaskValues, merge_values
from mmdicattn.io.problems import BadData, catch_bad_data, raise_problems
from mmdicattn.io.tiles import Shape

from .bands import BandSurvey


class Survey:
    """The images' sizes and bands, and the values of every mask."""

    def __init__(
        self,
        splits: Mapping[str, Split],
        exif: str | None,
        bands: BandSurvey,
        soft: bool,
    ) -> None:
        self.masks: dict[tuple[str, str], MaskValues] = {}  # By split, image.
        self.pixels: Counter[Colour] = Counter()
        # The pixels whose four neighbours have the same colour.
        self.interior_pixels: Counter[Colour] = Counter()
        # The training images, by the hash of their pixels.
        self.copies: dict[bytes, list[str]] = defaultdict(list)
        # For each mask, both counts of each of its colours.
        self._counts: dict[tuple[str, str], np.ndarray] = {}
        self.sizes: list[Shape] = []
        self._exif, self._bands, self._soft = exif, bands, soft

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

    def class_pixels(self, encoding: Encoding, names: list[str]) -> np.ndarray:
        """Count each class's pixels, and interior ones, in training images."""
        totals = np.zeros((len(encoding.palette), 2), np.int64)
        for name in names:
            labels = encoding.labels(self.masks['train', name])
            is_class = labels != encoding.ignore_index
            counts = self._counts['train', name]
            np.add.at(totals, labels[is_class], counts[is_class])
        return totals.T

    def _read(self, split: str, files: Split, name: str) -> None:
        path = files.images / name
        shape, orientation, digest = self._bands.add(path, split == 'train')
        if split == 'train':
            self.copies[digest].append(name)
        self.sizes.append(shape)
        if files.masks is not None:
            file = MaskFile(files.masks / files.mask_names[name], self._soft)
            file.rotation(path, shape, orientation, self._exif)
            self._read_mask((split, name), file)

    def _read_mask(self, key: tuple[str, str], file: MaskFile) -> None:
        parts, pixels, interior = [], Counter[Colour](), Counter[Colour]()
        for mask in map(file.read, file.chunks()):
            parts.append(mask.values)
            pixels += _count(mask.indices, mask.values.colours)
            interior += _count(_interior(mask.indices), mask.values.colours)
        self.masks[key] = values = merge_values(parts)
        counts = [(pixels[x], interior[x]) for x in values.colours]
        self._counts[key] = np.array(counts)
        self.pixels.update(pixels)
        self.interior_pixels.update(interior)


def _interior(indices: np.ndarray) -> np.ndarray:
    middle = indices[1:-1, 1:-1]
    is_inner = (middle == indices[:-2, 1:-1]) & (middle == indices[2:, 1:-1])
    is_inner &= (middle == indices[1:-1, :-2]) & (middle == indices[1:-1, 2:])
    return middle[is_inner]


def _count(indices: np.ndarray, colours: Sequence[Colour]) -> Counter[Colour]:
    counts, tally = np.bincount(indices.ravel()), Counter[Colour]()
    for colour, count in zip(colours, counts.tolist(), strict=False):
        tally[colour] += count
    return tally
