"""Reading windows of an image, as a picture or as its own bands."""

import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from mmdicattn.validation import is_finite

from . import cache
from .images import (
    check_bits,
    decode_bands,
    load_image,
    open_image,
    to_8_bits,
)
from .problems import BadData, LimitExceeded
from .tiff import INSTALL, PALETTE, Tiff
from .tiles import MAX_PIXELS, Shape, Window, chunks, shape_of, whole

MAX_VALUES = 3 * MAX_PIXELS


@dataclass(frozen=True)
class Reading:
    """How a model wants its files read. These are ``LoadImage``'s arguments.

    Without ``dtype`` an image is a picture: 8-bit BGR. With it, the bands
    keep their order and values, as float32.
    """

    bits: int | None = None
    bands: Sequence[int] | None = None
    dtype: str | None = None
    fill: Sequence[float] | None = None

    def __post_init__(self) -> None:
        check_bits('bits', self.bits)
        check_bands(self.bands)
        if self.dtype and not (self.fill and all(map(is_finite, self.fill))):
            raise ValueError(
                'With a dtype, fill needs a number for each band, such as its '
                f'mean, got {self.fill!r}.'
            )
        wanted = [self.channels] if self.dtype else [1, 3]
        if self.bands and len(self.bands) not in wanted:
            raise ValueError(
                f'The model takes {self.channels} bands, and --bands names '
                f'{len(self.bands)}.'
            )

    @classmethod
    def of(cls, settings: Mapping[str, Any]) -> 'Reading':
        return cls(*(settings.get(field.name) for field in fields(cls)))

    @property
    def channels(self) -> int:
        return len(self.fill or ()) if self.dtype else 3


class Pixels(NamedTuple):
    values: np.ndarray  # (H, W, channels)
    is_missing: np.ndarray | None  # (H, W), if any pixel has no data.


class Bands:
    """A file's own values. A TIFF is read by windows, and any other whole."""

    def __init__(self, path: Path, mapped: bool = False) -> None:
        self.path, self.orientation = path, 1
        self.tiff = tiff = Tiff.open(path)
        if tiff and tiff.has_windows and tiff.photometric != PALETTE:
            self._array = None
            self.shape, self.count = tiff.shape, tiff.count
            self.dtype, self.alphas = tiff.dataset.dtypes[0], tiff.alphas
            return
        if tiff and not (tiff.count == 1 or is_picture(tiff)):
            raise BadData(_needs_windows(tiff))
        self._array, self.orientation = _decoded(path, decode_bands, mapped)
        H, W, self.count = self._array.shape
        self.shape, self.dtype = (H, W), self._array.dtype.name
        self.alphas = [self.count] if self.count in (2, 4) else []

    def choose(self, bands: Sequence[int] | None) -> list[int]:
        """Check the picked bands. They default to all but alpha."""
        if bands and max(bands) > self.count:
            raise BadData(
                f'{self.path} has {self.count} bands, and so no band '
                f'{max(bands)}. Name its bands with --bands.'
            )
        if not bands and self.tiff and self.tiff.may_have_alpha:
            count = self.count
            others = ' '.join(map(str, range(1, count)))
            raise BadData(
                f'The tags of {self.path} do not say whether band {count} is '
                f'data or transparency. Pass --bands {others} {count} '
                f'to use it, or --bands {others} to leave it out.'
            )
        every = range(1, self.count + 1)
        return [*(bands or (x for x in every if x not in self.alphas))]

    def chunks(self) -> list[Window]:
        if self.tiff and self._array is None:
            return self.tiff.chunks()
        return chunks(self.shape, self.count)

    def read(
        self, window: Window, bands: Sequence[int]
    ) -> tuple[np.ndarray, Any]:
        """Return the values, and which of them are missing (or False)."""
        if math.prod(shape_of(window)) * len(bands) > MAX_VALUES:
            raise LimitExceeded(too_large(self.path, self.shape))
        if self._array is not None:
            values, missing = (
                self._array[window][..., np.array(bands) - 1],
                False,
            )
        else:
            assert self.tiff
            values = self.tiff.read(window, bands)
            missing = self.tiff.missing(window, bands)
        if values.dtype.kind == 'f':
            missing = missing | ~np.isfinite(values)
        return values, missing


class Raster:
    """An upright image, read as a model wants it.

    With ``mapped``, a large file that has no windows is decoded only once,
    into the cache on disk.
    """

    def __init__(
        self, path: Path, reading: Reading, mapped: bool = False
    ) -> None:
        self._reading, self._picture = reading, None
        tiff = Tiff.open(path)
        picked = reading.bands
        if not (reading.dtype or picked):
            picked = _picture_bands(tiff) if tiff else None
            if not picked:
                decode = partial(load_image, bits=reading.bits)
                self._picture, self.orientation = _decoded(
                    path, decode, mapped, reading.bits
                )
                self.shape: Shape = self._picture.shape[:2]
                return
        self._file = file = Bands(path, mapped)
        self.shape, self.orientation = file.shape, file.orientation
        self._bands = file.choose(picked)
        if reading.dtype:
            self._check_like_training()
        elif file.dtype not in ('uint8', 'uint16'):
            raise BadData(
                f'{path} holds {file.dtype} values, whose black and white are '
                'unknown. Scale it to 8 or 16 bits.'
            )
        elif file.dtype == 'uint16' and reading.bits is None:
            self._check_depth_is_plain()

    def chunks(self) -> list[Window]:
        if self._picture is None:
            return self._file.chunks()
        return chunks(self.shape)

    def read(self, window: Window | None = None) -> Pixels:
        window, reading = window or whole(self.shape), self._reading
        if self._picture is not None:
            # This copies a part or a memory map, but not the whole array.
            part = np.require(
                np.asarray(self._picture[window]), requirements=['C', 'W']
            )
            return Pixels(part, None)
        if reading.dtype:
            values, missing = self._file.read(window, self._bands)
            values = np.where(missing, np.array(reading.fill, 'f4'), values)
            values = values.astype(np.float32, copy=False)
        else:
            values, missing = self._file.read(window, self._bands[::-1])
            if np.any(missing):  # Nodata may be brighter than white.
                values[missing & missing.all(2, keepdims=True)] = 0
            values = to_8_bits(values, self._file.path, reading.bits or 16)
            values = values.repeat(3, 2) if values.shape[2] == 1 else values
        is_missing = missing.all(2) if np.any(missing) else None
        return Pixels(np.ascontiguousarray(values), is_missing)

    def _check_like_training(self) -> None:
        file, reading = self._file, self._reading
        if len(self._bands) != reading.channels:
            alpha = (
                ', beside one tagged as transparency' if file.alphas else ''
            )
            raise BadData(
                f'{file.path} has {len(self._bands)} bands{alpha}, and the '
                f'model takes {reading.channels}. If it has those among '
                f'its {file.count}, name them with --bands.'
            )
        if depth(file.dtype) != depth(str(reading.dtype)):
            raise BadData(
                f'{file.path} holds {file.dtype} values, and the model was '
                f'trained on {reading.dtype}. Convert it to that type, and to '
                "the training images' range."
            )

    def _check_depth_is_plain(self) -> None:
        """Raise as ``load_image`` does if no value needs the 16 bits."""
        peak = 0
        for window in self.chunks():
            values, missing = self._file.read(window, self._bands)
            peak = max(peak, values.max(where=~np.bool_(missing), initial=0))
            if peak >= 2**12:
                return
        to_8_bits(np.full((1, 1), peak, 'u2'), self._file.path, None)


def is_picture(tiff: Tiff) -> bool:
    """Whether it is grey or colour, in 16 unsigned bits at most."""
    is_colour = len(tiff.data_bands) in (tiff.colours, 3)
    return is_colour and tiff.is_unsigned and tiff.bits <= 16


def depth(dtype: str) -> str:
    """Name the types between which values usually keep their range."""
    kind = np.dtype(dtype)
    return 'float' if kind.kind == 'f' else f'{8 * kind.itemsize}-bit'


def check_bands(bands: Any) -> None:
    if bands is not None and not (
        isinstance(bands, list | tuple)
        and bands
        and all(type(x) is int and x > 0 for x in bands)
    ):
        raise ValueError(
            f'bands must list band numbers, counted from 1, got {bands!r}.'
        )


def stored_shape(path: Path) -> Shape:
    """Read the size from the header, before any EXIF rotation."""
    if tiff := Tiff.open(path):
        return tiff.shape
    with open_image(path) as file:
        return file.height, file.width


def too_large(path: Path, shape: Shape) -> str:
    return (
        f'{path} is {shape[1]}x{shape[0]}, too large to be held whole. Pass '
        '--scale, such as --scale 1, to work on it in tiles.'
    )


def try_load_image(path: Path, reading: Reading) -> np.ndarray | None:
    """Return the pixels, or None if the file cannot be read."""
    try:
        return Raster(path, reading).read().values
    except BadData:
        return None


def _picture_bands(tiff: Tiff) -> list[int] | None:
    """Return the bands to read by windows, or None if Pillow must decode."""
    bands = tiff.data_bands
    if len(bands) not in (tiff.colours, 3):
        if tiff.colours == 1 and not tiff.may_have_alpha:
            raise BadData(
                f'{tiff.path} has {len(bands)} bands, and the model takes '
                'red, green and blue. Name those with --bands, or train on '
                'all with a config from `mmdicattn new-config`.'
            )
        warnings.warn(
            f'The model takes colour pictures, so it does not see band '
            f'{bands[-1]} of TIFFs with {len(bands)} bands. `mmdicattn '
            'new-config` writes a config for all of them.',
            stacklevel=2,
        )
        bands = bands[: tiff.colours]
    is_plain = tiff.is_unsigned and tiff.bits > 4
    is_plain &= tiff.bits <= 16 and tiff.photometric != PALETTE
    return bands if is_plain and tiff.has_windows else None


def _needs_windows(tiff: Tiff) -> str:
    if tiff.dataset is None:
        return f'{tiff.path} has {tiff.count} bands. {INSTALL}'
    return (
        f'{tiff.path} has {tiff.count} bands, and also several pages or a '
        'rotation tag. Save it as one upright page.'
    )


def _decoded(
    path: Path, decode: Any, mapped: bool, *settings: object
) -> tuple[np.ndarray, int]:
    if not mapped or math.prod(stored_shape(path)) < cache.MIN_PIXELS:
        return decode(path)
    pixels, orientation = cache.mapped(
        path, ('image', *settings), lambda: decode(path), count=2
    )
    return pixels, int(orientation)
