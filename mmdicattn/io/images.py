"""Finding image files, and reading them in any mode and depth."""

import shlex
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageFile, ImageOps

from .folders import SUFFIXES, is_image_file, walk
from .problems import BadData, LimitExceeded, reading
from .tiles import MAX_PIXELS, chunks

_FORMATS = 'PNG', 'JPEG', 'TIFF', 'BMP', 'GIF', 'PPM', 'WEBP'
_VIDEOS = '.avi', '.m4v', '.mkv', '.mov', '.mp4', '.mpg', '.webm', '.wmv'
# They are global, so two threads would restore each other's values.
_PILLOW_SETTINGS = threading.RLock()
# For each EXIF orientation: whether to mirror, and then the quarter turns.
_ORIENTATIONS = {
    **{1: (0, 0), 2: (1, 0), 3: (0, 2), 4: (1, 2)},
    **{5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)},
}


class DecodedImage(NamedTuple):
    pixels: np.ndarray  # Upright, (H, W, 3), in BGR order.
    orientation: int


@contextmanager
def large_images() -> Iterator[None]:
    """Make Pillow take images of any size, but no truncated ones."""
    with (
        _PILLOW_SETTINGS,
        mock.patch.object(Image, 'MAX_IMAGE_PIXELS', None),
        mock.patch.object(ImageFile, 'LOAD_TRUNCATED_IMAGES', False),
    ):
        yield


@contextmanager
def open_image(path: Path) -> Iterator[Any]:
    """Open and check a file, and raise any error in reading it as BadData."""
    with reading(path), large_images():
        try:
            file = Image.open(path, formats=_FORMATS)
        except Image.UnidentifiedImageError:
            _refuse_video(path)
            raise OSError('it is empty, or no known kind') from None
        with file:
            _check_header(file, path)
            yield file


def _refuse_video(path: Path) -> None:
    if path.suffix.lower() in _VIDEOS:
        raise BadData(
            f'{path} is a video. Save its frames as images, and give their '
            f'folder: mkdir frames && ffmpeg -i {shlex.quote(str(path))} '
            'frames/%06d.png'
        )


def _check_header(file: Any, path: Path) -> None:
    W, H = size = file.size
    if W * H > MAX_PIXELS:
        raise LimitExceeded(
            f'{path} is {W}x{H}, past the limit of {MAX_PIXELS:,} pixels for '
            'a file that is decoded whole. Save it as a tiled grey or RGB '
            'TIFF, which is read in parts if rasterio is installed.'
        )
    if file.format == 'TIFF' and file.is_animated:
        file.seek(1)
        if file.size == size:  # A smaller page is only a preview.
            raise BadData(
                f'{path} is a stack of pages. Save each as a file of its own.'
            )
        file.seek(0)


def exif_orientation(file: Any) -> int:
    tag = file.getexif().get(ExifTags.Base.Orientation)
    return tag if tag in _ORIENTATIONS else 1


def has_16_bit_colour(file: Any) -> bool:
    """Pillow would keep only the upper 8 bits of such a file's channels."""
    packing = str(file.tile[0][3]) if file.tile else ''
    return ';16' in packing and not file.mode.startswith('I')


def apply_orientation(stored: np.ndarray, orientation: int) -> np.ndarray:
    mirrors, turns = _ORIENTATIONS[orientation]
    return np.rot90(stored[:, ::-1] if mirrors else stored, turns)


def undo_orientation(shown: np.ndarray, orientation: int) -> np.ndarray:
    return apply_orientation(shown, {6: 8, 8: 6}.get(orientation, orientation))


def decode_image(path: Path) -> DecodedImage:
    """Return uint8 or uint16 pixels, at the file's own depth."""
    with open_image(path) as file:
        is_16_bit = has_16_bit_colour(file) and file.format != 'BMP'
        orientation = exif_orientation(file)
        if is_16_bit:
            flags = cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH
            return DecodedImage(_decode_by_opencv(path, flags), orientation)
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode[0] not in 'IF':
            return DecodedImage(_as_bgr(file), orientation)
        grey = np.asarray(file)
    if file.mode == 'F' or grey.min() < 0 or grey.max() >= 2**16:
        raise BadData(
            f'{path} holds floating-point, negative or 32-bit values, whose '
            'black and white are unknown. Scale it to 8 or 16 bits.'
        )
    return DecodedImage(np.dstack([grey.astype(np.uint16)] * 3), orientation)


def decode_bands(path: Path) -> tuple[np.ndarray, int]:
    """Return the file's own upright (H, W, bands) values, and its EXIF tag."""
    with open_image(path) as file:
        is_16_bit = has_16_bit_colour(file) and file.format != 'BMP'
        orientation = exif_orientation(file)
        if is_16_bit:
            bgra = _decode_by_opencv(path, cv2.IMREAD_UNCHANGED)
            values = bgra[..., [2, 1, 0, 3][: bgra.shape[2]]]
            return apply_orientation(values, orientation), orientation
        ImageOps.exif_transpose(file, in_place=True)
        if file.mode[0] in 'IF' or file.mode in ('L', 'LA', 'RGBA'):
            return np.atleast_3d(np.asarray(file)), orientation
        return _as_bgr(file)[..., ::-1], orientation


def _decode_by_opencv(path: Path, flags: int) -> np.ndarray:
    if (pixels := cv2.imdecode(np.fromfile(path, np.uint8), flags)) is None:
        raise OSError('its data is damaged')
    return pixels


def _as_bgr(image: Image.Image) -> np.ndarray:
    """Convert by strips, as each step on the whole would copy all of it."""
    image.info.pop('transparency', None)
    pixels = np.empty((image.height, image.width, 3), np.uint8)
    for rows, _ in chunks((image.height, image.width)):
        strip = image.crop((0, rows.start, image.width, rows.stop))
        rgb = np.asarray(strip.convert('RGB'))
        cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR, pixels[rows])
    return pixels


def load_image(path: Path, bits: int | None = None) -> DecodedImage:
    """Return uint8 pixels."""
    pixels, orientation = decode_image(path)
    return DecodedImage(to_8_bits(pixels, path, bits), orientation)


def to_8_bits(pixels: np.ndarray, path: Path, bits: int | None) -> np.ndarray:
    """Scale 16-bit pixels, which are white at ``2 ** bits - 1``."""
    if pixels.dtype == np.uint8:
        return pixels
    peak = int(pixels.max())
    if bits is None and 0 < peak < 2**12:
        raise BadData(ambiguous_depth_message(path, peak))
    if peak > (white := 2 ** (bits or 16) - 1):
        raise BadData(
            f'{path} reaches {peak}, more than the {bits} bits that the '
            'images are said to have. Scale it as the others, or raise the '
            'bits of LoadImage.'
        )
    return cv2.convertScaleAbs(pixels, alpha=255 / white).reshape(pixels.shape)


def check_bits(name: str, bits: int | None) -> None:
    if bits is not None and bits not in range(8, 17):
        raise ValueError(f'{name} must be from 8 to 16, got {bits!r}.')


def ambiguous_depth_message(path: Path, peak: int) -> str:
    return (
        f'{path} has 16 bits, but reaches only {peak}: it may be dark, or '
        f'hold {max(peak.bit_length(), 8)}-bit data. Say how many bits make '
        'white with --image-bits, which in a config is the bits of '
        'mmdicattn.LoadImage.'
    )


def find_images(
    source: Path, skip: Callable[[Path], bool] = lambda path: False
) -> tuple[Path, list[Path]]:
    """Return a folder, and the images' paths relative to it."""
    if not source.exists():
        raise FileNotFoundError(f'There is no image or folder {source}.')
    if source.is_file():
        return source.parent, [Path(source.name)]
    names = sorted(map(Path, filter(is_image_file, walk(source))))
    if not (names := [name for name in names if not skip(source / name)]):
        for name in walk(source):
            _refuse_video(source / name)
        raise FileNotFoundError(
            f'{source} holds no image ({", ".join(SUFFIXES)}).'
        )
    return source, names
