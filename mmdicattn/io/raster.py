"""An image as a model takes it: as an 8-bit picture, or as its own bands."""

import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np

from mmdicattn.validation import is_finite

from .problems import BadData
from .reader import ImageFile
from .tiles import Window

# Cameras fill 10 to 14 bits of 16. Only a larger value shows the depth.
FULL_DEPTH = 2**14


@dataclass(frozen=True)
class ReadOptions:
    """How a model's files are read. These are ``LoadImage``'s arguments.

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
    def of(cls, settings: Mapping[str, Any]) -> 'ReadOptions':
        return cls(*(settings.get(field.name) for field in fields(cls)))

    def settings(self) -> dict[str, Any]:
        return {key: x for key, x in vars(self).items() if x is not None}

    @property
    def numbers(self) -> list[int]:
        return [*(self.bands or range(1, self.channels + 1))]

    @property
    def channels(self) -> int:
        return len(self.fill or ()) if self.dtype else 3


class Pixels(NamedTuple):
    values: np.ndarray  # (H, W, channels)
    is_missing: np.ndarray | None  # (H, W), if any pixel has no data.


class Bands:
    """Some bands of an image, by default all but alpha. A palette has 3."""

    def __init__(
        self, file: ImageFile, picked: Sequence[int] | None = None
    ) -> None:
        self.file, self.shape = file, file.shape
        self.dtype, self.white, count = file.dtype, file.white, file.count
        if file.palette is not None:
            self.dtype, self.white, count = file.palette.dtype, None, 3
        if picked and max(picked) > count:
            raise BadData(
                f'{file.path} has {count} bands, and so no band '
                f'{max(picked)}. Name its bands with --bands.'
            )
        if not picked and file.may_have_alpha:
            raise alpha_question(
                f'The tags of {file.path} do not say whether band {count} is '
                'data or transparency.',
                count,
            )
        every = range(1, count + 1)
        self.bands = [*(picked or (x for x in every if x not in file.alphas))]

    def stored(self, window: Window | None) -> tuple[np.ndarray, Any]:
        """As ``ImageFile.read``."""
        if self.file.palette is None:
            return self.file.read(window, self.bands)
        indices, missing = self.file.read(window, [1])
        values = self.file.palette[:, np.array(self.bands) - 1][
            indices[..., 0]
        ]
        if missing is not None:
            missing = np.broadcast_to(missing, values.shape)
        return values, missing


class Raster(Bands):
    """Reads windows of an image, as the options say.

    Raises:
        BadData: If the image has other bands or another type than they need.
    """

    def __init__(self, file: ImageFile, options: ReadOptions) -> None:
        super().__init__(file, options.bands)
        self._options, count = options, len(self.bands)
        self._lock = threading.Lock()  # GDAL's files serve one at a time.
        if options.dtype:
            self._check_like_training()
        elif count not in (1, 3):
            raise BadData(
                f'{file.path} has {count} bands, and the model takes red, '
                'green and blue. Name those, as in --bands 1 2 3, or train on '
                'all with a config from `mmdicattn new-config`.'
            )
        elif self.dtype.kind == 'f':
            raise _no_range(file.path)

    def read(self, window: Window | None = None) -> Pixels:
        with self._lock:
            return self._read(window)

    def _read(self, window: Window | None) -> Pixels:
        values, missing = self.stored(window)
        is_missing = None if missing is None else missing.all(2)
        if self._options.dtype:
            fill, values = self._options.fill, values.astype(np.float32)
            if missing is not None:
                values = np.where(missing, np.array(fill, 'f4'), values)
            return Pixels(np.ascontiguousarray(values), is_missing)
        if is_missing is not None:  # Nodata may be brighter than white.
            values = np.where(is_missing[..., None], 0, values)
        if values.dtype != np.uint8 or self.white:
            self.check_range(int(values.min()), int(values.max()))
            gain = 255 / self._white
            values = cv2.convertScaleAbs(values.astype('f4'), alpha=gain)
        is_grey = len(self.bands) == 1
        order = cv2.COLOR_GRAY2BGR if is_grey else cv2.COLOR_RGB2BGR
        return Pixels(cv2.cvtColor(values, order), is_missing)

    def check_range(self, low: int, peak: int) -> None:
        """Refuse a picture with values outside black to white."""
        if self._options.dtype or self.dtype == np.uint8:
            return
        if low < 0 or peak >= 2**16:
            raise _no_range(self.file.path)
        if peak > self._white:
            raise BadData(
                f'{self.file.path} reaches {peak}, more than the '
                f'{self._white.bit_length()} bits that the images are said to '
                'have. Scale it as the others, or raise --image-bits.'
            )

    @cached_property
    def _white(self) -> int:
        """Take the file's tag, or else the options, or else the values."""
        if self.white or self._options.bits:
            return self.white or 2 ** (self._options.bits or 0) - 1
        peak = 0
        for values, missing in map(self.stored, self.file.chunks()):
            is_known = True if missing is None else ~missing
            peak = max(peak, int(values.max(where=is_known, initial=0)))
            if peak >= FULL_DEPTH:
                break
        if 0 < peak < 256 and self.dtype.itemsize > 2:
            raise BadData(
                f'{self.file.path} holds {self.dtype} values up to {peak}. If '
                '255 is white, convert it to uint8.'
            )
        if 0 < peak < FULL_DEPTH:
            raise depth_question(self.file.path, peak)
        return 2**16 - 1

    def _check_like_training(self) -> None:
        file, options = self.file, self._options
        if len(self.bands) != options.channels:
            alpha = ', beside one tagged as transparency' * bool(file.alphas)
            raise BadData(
                f'{file.path} has {len(self.bands)} bands{alpha}, and the '
                f'model takes {options.channels}. If it has those among '
                f'its {file.count}, name them with --bands.'
            )
        if depth(self.dtype) != depth(options.dtype):
            raise BadData(
                f'{file.path} holds {self.dtype} values, and the model was '
                f'trained on {options.dtype}. Convert it to that type, and to '
                "the training images' range."
            )


def depth(dtype: Any) -> str:
    """Name the types between which values usually keep their range."""
    kind = np.dtype(dtype)
    return 'float' if kind.kind == 'f' else f'{8 * kind.itemsize}-bit'


def check_bits(name: str, bits: int | None) -> None:
    if bits is not None and bits not in range(8, 17):
        raise ValueError(f'{name} must be from 8 to 16, got {bits!r}.')


def check_bands(bands: Any) -> None:
    if bands is not None and not (
        isinstance(bands, list | tuple)
        and bands
        and all(type(x) is int and x > 0 for x in bands)
    ):
        raise ValueError(
            f'bands must list band numbers, counted from 1, got {bands!r}.'
        )


def depth_question(path: Path, peak: int) -> BadData:
    return BadData(
        f'{path} has 16 bits, but reaches only {peak}: it may be dark, or '
        f'hold {max(peak.bit_length(), 8)}-bit data. Say how many bits make '
        'white with --image-bits, which in a config is the bits of '
        'mmdicattn.LoadImage.'
    )


def alpha_question(cause: str, last: int) -> BadData:
    others = ' '.join(map(str, range(1, last)))
    return BadData(
        f'{cause} Pass --bands {others} {last} to use it, or --bands {others} '
        'to leave it out.'
    )


def _no_range(path: Path) -> BadData:
    return BadData(
        f'{path} holds floating-point, negative or 32-bit values, whose black '
        'and white are unknown. Scale it to 8 or 16 bits.'
    )
