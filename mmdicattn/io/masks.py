"""Where an image's labels come from. ``Encoding`` maps them to classes."""

import csv
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import numpy as np

from .problems import BadData, LimitExceeded, abbreviate
from .reader import Header, open_image
from .text import read_lines
from .tiles import Shape, Window, as_text

MAX_CLASSES = 4096
NO_DATA = -(2**31)  # Stands for NaN, and for a nodata value that is no label.
BLACK = 0, 0, 0
# The names of drawn pixels: behind all objects, unlabelled, and in no shape.
BACKGROUND, IGNORED, UNCOVERED = 'background', '__ignore__', '\0'
Colour = tuple[int, ...]
PixelValue = int | Colour


class MaskValues(NamedTuple):
    """A mask's distinct values, as colours and, if it has them, as numbers."""

    path: Path
    # 'grey', '16-bit', 'palette', 'grey RGB', 'colour', 'drawn', or '1-bit'.
    kind: str
    numbers: tuple[int, ...]
    colours: tuple[Colour, ...]
    names: tuple[str, ...] = ()  # Their classes, if the source names them.
    nodata: int | None = None

    @property
    def is_packed(self) -> bool:
        """Whether it has under 8 bits, so that 1 is shown as a grey level."""
        return self.kind.endswith('-bit') and self.kind != '16-bit'

    @property
    def levels(self) -> tuple[int, ...]:
        return tuple(colour[0] for colour in self.colours)


class Mask(NamedTuple):
    """A window of an image's labels."""

    values: MaskValues
    indices: np.ndarray  # (H, W): each pixel's index into the values.


class LabelSource(Protocol):
    """The labels of one image, which lie on its upright pixels."""

    shape: Shape
    has_windows: bool  # Whether a window is cheaper to read than all of it.

    @property
    def cache_key(self) -> Any:
        """All but its file that decides its values, or None to keep none."""

    def chunks(self) -> list[Window]:
        """Cover the image with windows that are cheap to read."""

    def read(self, window: Window | None = None) -> Mask:
        """Return a window, by default the whole image."""


class MaskFile:
    """Labels that are stored as an image.

    A ``soft`` one awaits a threshold. It may be lossy, and its colours are
    read as their brightness over black.
    """

    def __init__(self, path: Path, soft: bool = False) -> None:
        self._file = file = open_image(path)
        self._soft, self.shape = soft, file.shape
        self.has_windows, self.chunks = file.has_windows, file.chunks
        self.cache_key = None if _listing(path).is_file() else ()
        if file.is_lossy and not soft:
            raise BadData(
                f'{path} has lossy compression, which changes labels near '
                'every edge. For two classes, pass --threshold 128 to '
                'new-config. For more, export the masks again as PNG.'
            )
        is_colour = file.count - bool(file.alphas) in (1, 3) or file.count == 4
        if file.count > 1 and not (is_colour and file.dtype == np.uint8):
            raise BadData(
                f'{path} has {file.count} channels of {file.dtype}. Save it '
                'as one channel of integers, or as 8-bit colour.'
            )

    def align(self, image: Header, exif: str | None) -> None:
        """Lay the mask on the image, or raise BadData if it does not fit."""
        file, turn = self._file, image.orientation
        rotated = self.shape[::-1] if turn > 4 else self.shape
        if turn != 1 and file.orientation == 1 and rotated == image.shape:
            if exif is None:
                raise BadData(
                    f'{image.path} is rotated by its EXIF tag ({turn}), and '
                    f'shown at {as_text(image.shape)}. Its mask {file.path} '
                    f'has no tag, and is {as_text(self.shape)}. If the masks '
                    'were drawn on the images as stored, pass --exif stored '
                    'to new-config, and if as shown, --exif shown.'
                )
            if exif == 'stored':
                file.orientation, self.shape = turn, rotated
        if self.shape != image.shape:
            raise BadData(
                f'{image.path} is {as_text(image.shape)}, but its mask '
                f'{file.path} is {as_text(self.shape)}. Save both at one '
                'size, and resize a mask by the nearest pixel.'
            )
        if image.place and (offset := _offset(file.header, image)) > 0.75:
            raise BadData(
                f'By their georeferencing, the mask {file.path} lies '
                f'{offset:,.0f} pixels off its image {image.path}. Warp it '
                "onto the image's grid, or correct its coordinates."
            )

    def read(self, window: Window | None = None) -> Mask:
        values, missing = self._file.read(window)
        if values.shape[2] == 1:
            return self._numbers(values[..., 0], missing)
        has_alpha = values.shape[2] in (2, 4)
        rgba = np.full((*values.shape[:2], 4), 255, np.uint8)
        rgba[..., :3] = values[..., :-1] if has_alpha else values
        if has_alpha:
            rgba[..., 3] = values[..., -1]
        if not self._soft:
            return self._colours(rgba)
        grey = rgba[..., :3].max(-1) * rgba[..., 3].astype('u2') // 255
        return self._numbers(grey.astype(np.uint8), None)

    def _numbers(self, values: np.ndarray, missing: Any) -> Mask:
        file, nodata = self._file, self._file.nodata
        is_label = nodata is not None and nodata == nodata // 1
        nodata = int(nodata or 0) if is_label else None
        if nodata is not None and abs(nodata) >= -NO_DATA:
            nodata = None
        if missing is not None:
            is_other = missing[..., 0] & (values != nodata)
            values = np.where(is_other, np.float64(NO_DATA), values)
        found, indices = _unique(values, file.path)
        if (found % 1).any():
            raise BadData(
                f'{file.path} holds fractions, which are no labels. Save one '
                'integer for each class.'
            )
        numbers = tuple(map(int, found))
        kind, gain = 'grey' if file.dtype == np.uint8 else '16-bit', 1.0
        if file.white and file.white < 128:
            kind, gain = f'{file.white.bit_length()}-bit', 255 / file.white
        colours = tuple((round(gain * x),) * 3 for x in numbers)
        if file.palette is not None:
            shown = file.palette.take(numbers, 0, mode='clip').tolist()
            kind, colours = 'palette', tuple(map(tuple, shown))
        mask = MaskValues(file.path, kind, numbers, colours, (), nodata)
        return Mask(_with_names(mask), indices)

    def _colours(self, rgba: np.ndarray) -> Mask:
        packed, path = rgba.view('<u4')[..., 0], self._file.path
        # A transparent pixel may hide any colour, and counts as black.
        found, indices = _unique(packed * (packed >= 2**24), path)
        colours = tuple(
            tuple(x.to_bytes(4, 'little')[:3]) for x in found.tolist()
        )
        if found[0] == 0 and BLACK in colours[1:]:
            raise BadData(
                f'{path} has both black and transparent pixels, which may or '
                'may not be one class. Save it without transparency.'
            )
        mask = MaskValues(path, 'colour', (), colours)
        if all(map(is_grey, colours)):
            mask = mask._replace(kind='grey RGB', numbers=mask.levels)
        return Mask(_with_names(mask), indices)


def merge_values(
    parts: Sequence[MaskValues],
) -> tuple[MaskValues, list[np.ndarray]]:
    """Join the values of a mask's windows, and say where each has gone."""
    first = next((x for x in parts if x.kind == 'colour'), parts[0])
    columns = [x for x in ('numbers', 'colours', 'names') if getattr(first, x)]
    rows = [
        [*zip(*(getattr(part, x) for x in columns), strict=True)]
        for part in parts
    ]
    index = {x: i for i, x in enumerate(sorted(set().union(*rows)))}
    merged: Any = dict(zip(columns, zip(*index, strict=True), strict=True))
    positions = [np.array([index[x] for x in part], 'u4') for part in rows]
    return first._replace(**merged), positions


def is_grey(colour: Colour) -> bool:
    return len(set(colour)) == 1


def format_value(value: PixelValue | str) -> str:
    """Write a value as ``--ignore`` and a class list take it."""
    return f'#{bytes(value).hex()}' if isinstance(value, tuple) else str(value)


def format_values(values: Iterable[PixelValue], most: int = 6) -> str:
    return abbreviate([format_value(value) for value in values], most)


def _listing(mask: Path) -> Path:
    """labelme and Roboflow name the values in a file beside the masks."""
    is_labelme = mask.stem == 'label'
    return mask.with_name('label_names.txt' if is_labelme else '_classes.csv')


def _with_names(mask: MaskValues) -> MaskValues:
    listing = _listing(mask.path)
    if not (mask.numbers and listing.is_file()):
        return mask
    if not (names := _read_names(listing, listing.stat().st_mtime_ns)):
        return mask
    # A value without a name, such as 255, is known by its number.
    return mask._replace(names=tuple(names.get(x, '') for x in mask.numbers))


@lru_cache(8)
def _read_names(path: Path, changed: int) -> dict[int, str]:
    lines = [line for _, line in read_lines(path)]
    if path.suffix == '.txt':
        return dict(enumerate(lines))
    rows = csv.DictReader(lines, skipinitialspace=True)
    pairs = ((row.get('Pixel Value') or '', row.get('Class')) for row in rows)
    return {int(x): name for x, name in pairs if name and x.isdecimal()}


def _offset(mask: Header, image: Header) -> float:
    """Return how many pixels the mask's corners lie from the image's."""
    if 'transform' not in mask.place or 'transform' not in image.place:
        return 0
    H, W = image.shape
    corners = np.array([[0, W, 0, W], [0, 0, H, H]], float)
    points = mask.place['transform'] * corners
    systems = mask.place['crs'], image.place['crs']
    if all(systems) and systems[0] != systems[1]:
        from rasterio.warp import transform

        points = transform(*systems, *points)
    found = ~image.place['transform'] * np.array(points)
    return float(np.hypot(*(found - corners)).max())


def _unique(values: np.ndarray, path: Path) -> tuple[np.ndarray, np.ndarray]:
    """A faster ``np.unique``, which skips repeats of the previous pixel."""
    flat = values.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    found, inverse = np.unique(flat[starts], return_inverse=True)
    if len(found) > MAX_CLASSES + 1:
        raise LimitExceeded(
            f'{path} has {len(found):,} different values, past the limit of '
            f'{MAX_CLASSES:,} classes. Is it a photograph, and not a mask?'
        )
    lengths = np.diff(starts, append=flat.size)
    indices = inverse.astype(np.uint16).repeat(lengths)
    return found, indices.reshape(values.shape)
