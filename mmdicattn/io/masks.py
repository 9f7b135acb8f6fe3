"""Reading a mask's pixel values. ``Encoding`` maps them to labels."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from .images import (
    exif_orientation,
    has_16_bit_colour,
    large_images,
    open_image,
)
from .problems import BadData, LimitExceeded, abbreviate
from .tiff import GREY, PALETTE, Tiff
from .tiles import Shape, Window, chunks, whole

MAX_CLASSES = 4096
BLACK = 0, 0, 0
_KINDS = {'1': '1-bit', 'L': 'grey', 'P': 'palette'}  # By Pillow's mode.
Colour = tuple[int, ...]
PixelValue = int | Colour


class MaskValues(NamedTuple):
    """A mask's distinct values, as colours and, if it has them, as numbers."""

    path: Path
    kind: str  # '1-bit', 'grey', '16-bit', 'palette', 'grey RGB' or 'colour'
    numbers: tuple[int, ...]
    colours: tuple[Colour, ...]


class Mask(NamedTuple):
    """A mask, or a window of it."""

    values: MaskValues
    indices: np.ndarray  # (H, W): each pixel's index into the values.


class MaskFile:
    """An upright mask. A TIFF is read by windows, and any other whole.

    A ``soft`` one awaits a threshold. It may be lossy, and its colours are
    read as their brightness over black.
    """

    def __init__(self, path: Path, soft: bool = False) -> None:
        self.path, self._soft, self._has_orientation = path, soft, False
        tiff = Tiff.open(path)
        self.tiff = tiff if tiff and self.has_windows(tiff) else None
        if self.tiff:
            self.shape = self.tiff.shape
            return
        with open_image(path) as file:
            _check_format(file, path, soft)
            self._has_orientation = exif_orientation(file) != 1
            ImageOps.exif_transpose(file, in_place=True)
        self._image, self.shape = file, (file.height, file.width)

    @staticmethod
    def has_windows(tiff: Tiff) -> bool:
        """Whether a window of it converts to a Pillow image without loss."""
        if not tiff.has_windows or tiff.is_jpeg:
            return False
        if tiff.photometric == GREY and tiff.count == 1:
            return tiff.bits not in (2, 4)
        has_colours = len(tiff.data_bands) == (1 if tiff.count == 1 else 3)
        return has_colours and tiff.bits <= 8 and tiff.count <= 4

    def chunks(self) -> list[Window]:
        return self.tiff.chunks() if self.tiff else chunks(self.shape)

    def read(self, window: Window | None = None) -> Mask:
        image, path = self._crop(window or whole(self.shape)), self.path
        if image.mode in ('1', 'F', 'L', 'P') or image.mode[0] == 'I':
            return Mask(*_read_one_channel(image, path))
        rgba = np.asarray(image.convert('RGBA'))
        if self._soft:
            grey = rgba[..., :3].max(-1) * rgba[..., 3].astype('u2') // 255
            image = Image.fromarray(grey.astype('u1'))
            return Mask(*_read_one_channel(image, path))
        packed = rgba.view('<u4')[..., 0]
        # A transparent pixel may hide any colour, and counts as black.
        found, index = _unique(packed * (packed >= 2**24), path)
        colours = tuple(tuple(x.to_bytes(4, 'little')[:3]) for x in found)
        if found[0] == 0 and BLACK in colours[1:]:
            raise BadData(
                f'{path} has both black and transparent pixels, which may or '
                'may not be one class. Save it without transparency.'
            )
        if not all(map(is_grey, colours)):
            return Mask(MaskValues(path, 'colour', (), colours), index)
        levels = tuple(colour[0] for colour in colours)
        return Mask(MaskValues(path, 'grey RGB', levels, colours), index)

    def rotation(
        self, image: Path, shape: Shape, orientation: int, exif: str | None
    ) -> int:
        """Return the EXIF tag that lays it on the upright image."""
        rotated = self.shape[::-1] if orientation > 4 else self.shape
        may_need_rotation = (
            orientation != 1 and not self._has_orientation and rotated == shape
        )
        if may_need_rotation and exif == 'stored':
            return orientation
        if may_need_rotation and exif is None:
            raise BadData(
                f'{image} is rotated by its EXIF tag ({orientation}), and '
                f'shown at {_size(shape)}. Its mask {self.path} has no tag, '
                f'and is {_size(self.shape)}. If the masks were drawn on the '
                'images as stored, pass --exif stored to new-config, and if '
                'as shown, --exif shown.'
            )
        if self.shape != shape:
            raise BadData(
                f'{image} is {_size(shape)}, but its mask {self.path} is '
                f'{_size(self.shape)}. Save both at one size, and resize a '
                'mask by the nearest pixel.'
            )
        return 1

    def _crop(self, window: Window) -> Image.Image:
        rows, columns = window
        if (tiff := self.tiff) is None:
            box = columns.start, rows.start, columns.stop, rows.stop
            with large_images():
                return self._image.crop(box)
        values = tiff.read(window, range(1, tiff.count + 1))
        values = values[..., 0] if tiff.count == 1 else values
        if values.dtype not in (np.uint8, np.uint16):  # Pillow has few types.
            values = values.astype('f4' if values.dtype.kind == 'f' else 'i4')
        if tiff.photometric != PALETTE:
            return Image.fromarray(values > 0 if tiff.bits == 1 else values)
        image, table = Image.fromarray(values), tiff.dataset.colormap(1)
        image.putpalette([part for x in table.values() for part in x[:3]])
        return image


def merge_values(parts: Sequence[MaskValues]) -> MaskValues:
    """Join the values of a mask's windows."""
    if any(part.kind == 'colour' for part in parts):
        colours = dict.fromkeys(x for part in parts for x in part.colours)
        return MaskValues(parts[0].path, 'colour', (), tuple(colours))
    pairs = {x for p in parts for x in zip(p.numbers, p.colours, strict=True)}
    numbers, shown = zip(*sorted(pairs), strict=True)
    return parts[0]._replace(numbers=numbers, colours=shown)


def is_grey(colour: Colour) -> bool:
    return len(set(colour)) == 1


def format_value(value: PixelValue) -> str:
    """Write a value as ``--ignore`` and a class list take it."""
    return str(value) if isinstance(value, int) else f'#{bytes(value).hex()}'


def format_values(values: Iterable[PixelValue], most: int = 6) -> str:
    return abbreviate([format_value(value) for value in values], most)


def _size(shape: tuple[int, ...]) -> str:
    return f'{shape[1]}x{shape[0]}'


def _check_format(file: Any, path: Path, soft: bool) -> None:
    is_jpeg = file.format in ('JPEG', 'MPO')
    is_jpeg |= 'jpeg' in str(file.info.get('compression'))
    is_webp = file.format == 'WEBP' and b'VP8L' not in path.read_bytes()
    if (is_jpeg or is_webp) and not soft:
        raise BadData(
            f'{path} has lossy compression ({file.format}), which changes '
            'labels near every edge. For two classes, pass --threshold 128 to '
            'new-config. For more, export the masks again as PNG.'
        )
    if has_16_bit_colour(file):
        raise BadData(
            f'{path} has 16 bits in each of several channels. Save it as '
            '16-bit grey, or as 8-bit colour.'
        )


def _read_one_channel(image: Any, path: Path) -> tuple[MaskValues, np.ndarray]:
    values = np.asarray(image)
    if image.mode == '1':
        values = (values.view(np.uint8) > 0).view(np.uint8)
    if image.mode == 'F' and not (
        np.isfinite(values).all() and (values == values.round()).all()
    ):
        raise BadData(
            f'{path} holds fractions or NaN, which are no labels. Save one '
            'integer for each class.'
        )
    found, index = _unique(values, path)
    kind = _KINDS.get(image.mode, '16-bit')
    if kind == 'palette':
        table = bytes(image.getpalette() or []).ljust(768, b'\0')
        colours = tuple(tuple(table[3 * x : 3 * x + 3]) for x in found)
    else:
        gain = 255 if kind == '1-bit' else 1
        colours = tuple((gain * x,) * 3 for x in found)
    return MaskValues(path, kind, tuple(found), colours), index


def _unique(values: np.ndarray, path: Path) -> tuple[list[int], np.ndarray]:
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
    index = inverse.astype(np.uint16).repeat(lengths).reshape(values.shape)
    return [int(value) for value in found], index
