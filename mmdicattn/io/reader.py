"""The one reader of images and masks, which gives the values that they store.

rasterio reads TIFF and JPEG 2000, by windows. Pillow decodes the other formats
whole, except for 16-bit colour, which it would truncate and OpenCV keeps.
"""

import math
import os
import threading
import warnings
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import cv2
import numpy as np
import PIL.ImageFile
from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

from mmdicattn.compat.patching import replaced

from . import cache
from .folders import UNREADABLE, VIDEOS, format_error
from .problems import BadData, LimitExceeded, reading
from .tiles import MAX_PIXELS, Shape, Window, chunks, shape_of, whole

MAX_SIDE = 2**20
MAX_VALUES = 3 * MAX_PIXELS
_MAX_BLOCK_BYTES = 2**30
_GDAL_CACHE_BYTES = 2**28  # GDAL's default is a share of the machine's memory.
_PILLOW_FORMATS = 'PNG', 'JPEG', 'BMP', 'GIF', 'PPM', 'WEBP', 'AVIF', 'TGA'
_JPEG_2000 = b'\0\0\0\x0cjP  ', b'\xff\x4f\xff\x51'
# Pillow's settings are global, so two threads would restore each other's.
_PILLOW_LOCK = threading.RLock()
# For each EXIF orientation: whether to mirror, and then the quarter turns.
_ORIENTATIONS = {
    **{1: (0, 0), 2: (1, 0), 3: (0, 2), 4: (1, 2)},
    **{5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)},
}


class Header(NamedTuple):
    """What an image's labels must agree with."""

    path: Path
    shape: Shape  # Upright.
    orientation: int = 1
    place: Any = None  # The georeferencing, as arguments of rasterio.open.


class ImageFile:
    """An upright image. This base class holds an array.

    Attributes:
        count: The number of bands, alpha included.
        white: The largest possible value, if the file declares fewer bits
            than its type has.
        alphas: The bands that are tagged as transparency, counted from 1.
        may_have_alpha: Whether the tags leave open what the last band is.
        palette: The (N, 3) colours, if the one band holds their indices.
    """

    orientation = 1
    white: int | None = None
    alphas: Sequence[int] = ()
    palette: np.ndarray | None = None
    nodata: float | None = None
    may_have_alpha = has_windows = is_lossy = is_cached = by_gdal = False
    _stored_place: dict[str, Any] = {}

    def __init__(self, array: np.ndarray) -> None:
        is_numeric = array.dtype.kind in 'uif'
        if array.ndim not in (2, 3) or not array.size or not is_numeric:
            raise BadData(
                'An image must be an array of numbers, of shape (height, '
                f'width, bands), got {array.dtype} of shape {array.shape}.'
            )
        self.path, self._array = Path('The array'), np.atleast_3d(array)
        H, W, self.count = self._array.shape
        self._stored_shape, self.dtype = (H, W), array.dtype

    @property
    def shape(self) -> Shape:
        H, W = self._stored_shape
        return (W, H) if self.orientation > 4 else (H, W)

    @property
    def header(self) -> Header:
        place = self._stored_place
        if 'transform' in place and self.orientation != 1:
            place = dict(place, transform=place['transform'] * self._turn())
        return Header(self.path, self.shape, self.orientation, place)

    def chunks(self) -> list[Window]:
        """Cover the image with windows that are cheap to read."""
        return chunks(self.shape, self.count)

    def read(
        self, window: Window | None = None, bands: Sequence[int] = ()
    ) -> tuple[np.ndarray, np.ndarray | None]:
        """Return (H, W, bands) values, and which of them are missing, if any.

        The values may be a read-only view. ``bands`` defaults to all.
        """
        bands = bands or range(1, self.count + 1)
        stored = self._stored_window(window or whole(self.shape))
        if math.prod(shape_of(stored)) * len(bands) > MAX_VALUES:
            raise LimitExceeded(too_large(self.path, self.shape))
        values = self._values(stored, bands)
        missing = self._missing(stored, bands, values)
        values = apply_orientation(values, self.orientation)
        if not np.any(missing):
            return values, None
        missing = apply_orientation(missing, self.orientation)
        return values, np.broadcast_to(missing, values.shape)

    def release(self) -> None:
        """Free the decoded pixels. Only the header can be used afterwards."""
        vars(self).pop('_array', None)

    @cached_property
    def _array(self) -> np.ndarray:
        if self.is_cached:
            return cache.mapped(self.path, 'values', self._decode)
        return self._decode()

    def _decode(self) -> np.ndarray:
        raise NotImplementedError

    def _values(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        values = np.asarray(self._array[window])
        is_all = [*bands] == [*range(1, self.count + 1)]
        return values if is_all else values[..., np.array(bands) - 1]

    def _missing(
        self, window: Window, bands: Sequence[int], values: np.ndarray
    ) -> Any:
        return values.dtype.kind == 'f' and ~np.isfinite(values)

    def _stored_window(self, window: Window) -> Window:
        if self.orientation == 1:
            return window
        grids = np.broadcast_arrays(*np.ogrid[whole(self._stored_shape)])
        ends = (
            apply_orientation(grid, self.orientation)[window][[0, -1], [0, -1]]
            for grid in grids
        )
        rows, columns = (slice(int(x.min()), int(x.max()) + 1) for x in ends)
        return rows, columns

    def _turn(self) -> Any:
        """Return the affine map from upright to stored pixels."""
        from rasterio import Affine

        H, W = self._stored_shape
        corners = np.array([[(0, 0), (W, 0)], [(0, H), (W, H)]])
        (origin, right), (down, _) = apply_orientation(
            corners, self.orientation
        )
        axes = np.sign(right - origin), np.sign(down - origin), origin
        return Affine(*np.stack(axes, 1).ravel())


class _PillowFile(ImageFile):
    def __init__(self, path: Path, image: Any) -> None:
        self.path, self._image = path, image
        H, W = self._stored_shape = image.height, image.width
        if H * W > MAX_PIXELS:
            raise LimitExceeded(
                f'{path} is {W}x{H}, past the limit of {MAX_PIXELS:,} pixels '
                'for a file that is decoded whole. Save it as a tiled TIFF.'
            )
        # A PNG's own getexif would decode all of the pixels.
        self.orientation = _orientation(Image.Image.getexif(image))
        tiles = getattr(image, 'tile', None)
        codec, *_, packing = tiles[0] if tiles else ('', '')
        mode = image.mode
        is_wide = ';16' in str(packing) and image.format == 'PNG'
        # Of a PIL image that we are given, only its own 8 bits can be had.
        is_wide &= mode.startswith('I') or isinstance(self, _OpenedFile)
        self._by_opencv = is_wide and not mode.startswith('I')
        if mode == 'P':
            self.palette = np.zeros((256, 3), np.uint8)
            colours = np.reshape(image.getpalette() or [], (-1, 3))
            self.palette[: len(colours)] = colours
        elif mode == '1':
            mode, self.white = 'L', 1
        elif mode == 'RGB' and 'transparency' in image.info:
            mode = 'RGB' if self._by_opencv else 'RGBA'
        elif mode not in ('L', 'LA', 'RGBA') and mode[0] not in 'IF':
            mode = 'RGB'
        elif packing in ('L;2', 'L;4'):
            self.white = 2 ** int(packing[-1]) - 1
        elif codec.startswith('ppm') and mode != 'F':
            self.white = int(packing[-1])
        self._mode, self.count = mode, Image.getmodebands(mode)
        self.alphas = [self.count] if self.count in (2, 4) else []
        if is_wide or (mode == 'I' and image.format == 'PPM'):
            self.dtype = np.dtype(np.uint16)
        else:
            sample = np.asarray(Image.new(mode, (1, 1)))
            self.dtype = sample.dtype.newbyteorder('=')

    @cached_property
    def is_lossy(self) -> bool:  # type: ignore[override]
        if self._image.format == 'WEBP':
            return b'VP8L' not in self.path.read_bytes()
        return self._image.format in ('JPEG', 'MPO', 'AVIF')

    @cached_property
    def _stored_place(self) -> dict[str, Any]:  # type: ignore[override]
        """A world file or GDAL's sidecar may georeference any picture."""
        path, kind = self.path, self._image.format
        suffix = path.suffix.lower()
        worlds = '.wld', f'{suffix}w', f'{suffix[:2]}{suffix[-1:]}w'
        names = [path.stem + x for w in worlds for x in (w, w.upper())]
        sidecars = map(path.with_name, [*names, f'{path.name}.aux.xml'])
        if not (kind and any(map(Path.exists, sidecars))):
            return {}
        driver = dict(MPO='JPEG', PPM='PNM').get(kind, kind)
        with reading(path), _open_dataset(path, driver) as dataset:
            return _place(dataset, path)

    def _decode(self) -> np.ndarray:
        with reading(self.path):
            if self._by_opencv:
                data = np.fromfile(self.path, np.uint8)
                bgra = cv2.imdecode(data, cv2.IMREAD_UNCHANGED)
                if bgra is None:
                    raise OSError('its data is damaged')
                return bgra[..., [2, 1, 0, 3][: self.count]]
            values = np.empty((*self._stored_shape, self.count), self.dtype)
            # Strips, as each step on the whole image would copy all of it.
            with _pillow_settings():
                for rows, columns in chunks(self._stored_shape):
                    box = 0, rows.start, columns.stop, rows.stop
                    strip = self._image.crop(box).convert(self._mode)
                    values[rows] = np.atleast_3d(strip)
        if self.white:  # Pillow has stretched them to the type's range.
            gain = self.white / np.iinfo(self.dtype).max
            values = np.rint(values * np.float32(gain)).astype(self.dtype)
        return values


class _OpenedFile(_PillowFile):
    """A file that we opened, and so must close."""

    def __init__(self, path: Path) -> None:
        with _pillow_settings():
            Image.init()
            formats = [x for x in _PILLOW_FORMATS if x in Image.OPEN]
            image: Any = Image.open(path, formats=formats)
        self._close = weakref.finalize(self, image.close)
        if image.format != 'MPO' and getattr(image, 'is_animated', False):
            raise _stack_error(path)
        super().__init__(path, image)

    def _decode(self) -> np.ndarray:
        values = super()._decode()
        self._close()  # This frees Pillow's copy of the pixels.
        return values


class _GdalFile(ImageFile):
    """``tags`` are a TIFF's, for what GDAL does not tell."""

    def __init__(self, path: Path, driver: str, tags: Any) -> None:
        self.path, self.by_gdal = path, True
        self._dataset = dataset = _open_dataset(path, driver)
        self._stored_shape, self.count = dataset.shape, dataset.count
        self._check_limits(tags)
        self.dtype, self.nodata = np.dtype(dataset.dtypes[0]), dataset.nodata
        self.orientation = _orientation(tags)
        self._stored_place = _place(dataset, path)

        layout = dataset.tags(ns='IMAGE_STRUCTURE')
        layout |= dataset.tags(1, ns='IMAGE_STRUCTURE')
        if 'NBITS' in layout and self.dtype.kind == 'u':
            self.white = 2 ** int(layout['NBITS']) - 1
        self.is_lossy = 'JPEG' in layout.get('COMPRESSION', '').split() or (
            layout.get('COMPRESSION_REVERSIBILITY') == 'LOSSY'
        )
        kinds = [kind.name for kind in dataset.colorinterp]
        colours = 3 if 'red' in kinds else 1
        self.may_have_alpha = (
            tags.get(Tag.SamplesPerPixel) == colours + 1
            and Tag.ExtraSamples not in tags
            and 'SOURCE_COLOR_SPACE' not in layout  # GDAL makes CMYK RGBA.
        )
        if not self.may_have_alpha:
            self.alphas = [i for i, x in enumerate(kinds, 1) if x == 'alpha']
        # GDAL makes up a palette for 1 bit, and for "0 is white".
        self._is_inverted = self.white == 1 and 'MINISWHITE' in layout
        is_bilevel = self.white == 1 and Tag.ColorMap not in tags
        if kinds[0] == 'palette' and not is_bilevel:
            table = [*dataset.colormap(1).values()]
            self.palette = np.array(table, np.uint8)[:, :3]

    def chunks(self) -> list[Window]:
        is_tiled = self._dataset.block_shapes[0][1] < self._stored_shape[1]
        return chunks(self.shape, self.count, square=is_tiled)

    def _check_limits(self, tags: Any) -> None:
        path, dataset, (H, W) = self.path, self._dataset, self._stored_shape
        if max(H, W) > MAX_SIDE:
            raise LimitExceeded(
                f'{path} is {W}x{H}, past the limit of {MAX_SIDE:,} pixels a '
                'side. Cut it into parts.'
            )
        if 'complex' in dataset.dtypes[0]:
            raise BadData(
                f'{path} holds complex numbers. Save their real and imaginary '
                'parts, or their magnitudes, as bands.'
            )
        # A smaller second page is only a preview.
        pages = dataset.tags(ns='SUBDATASETS')
        if f'({W}P x {H}L' in pages.get('SUBDATASET_2_DESC', ''):
            raise _stack_error(path)
        # GDAL presents one strip as rows, but must decode it from the top.
        is_one_strip = (
            tags.get(Tag.Compression, 1) != 1
            and Tag.TileWidth not in tags
            and tags.get(Tag.RowsPerStrip, H) >= H
        )
        pixels = H * W if is_one_strip else math.prod(dataset.block_shapes[0])
        size = pixels * self.count * np.dtype(dataset.dtypes[0]).itemsize
        if size > _MAX_BLOCK_BYTES:
            raise LimitExceeded(
                f'{path} is stored in blocks of {size / 2**30:.1f} GiB, past '
                'the limit of 1. Save it in tiles: gdal_translate -co '
                'TILED=YES does.'
            )
        self.has_windows = not is_one_strip

    def _decode(self) -> np.ndarray:
        bands = range(1, self.count + 1)
        return self._read_window(whole(self._stored_shape), bands)

    def _values(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        if self.has_windows:
            return self._read_window(window, bands)
        return super()._values(window, bands)

    def _read_window(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        values = np.empty((*shape_of(window), len(bands)), self.dtype)
        with reading(self.path), gdal():
            out = values.transpose(2, 0, 1)
            self._dataset.read([*bands], window=spans(window), out=out)
        return 1 - values if self._is_inverted else values

    def _missing(
        self, window: Window, bands: Sequence[int], values: np.ndarray
    ) -> Any:
        missing = super()._missing(window, bands, values)
        if self.nodata == 0:  # A dark pixel may be 0 in only some bands.
            missing = missing | (values == 0).all(2, keepdims=True)
        elif self.nodata is not None and values.dtype.kind == 'f':
            missing = missing | np.isclose(values, self.nodata, 1e-6, 0)
        elif self.nodata is not None:
            missing = missing | (values == self.nodata)
        flags = [flag.name for flag in self._dataset.mask_flag_enums[0]]
        if flags == ['per_dataset']:
            with reading(self.path), gdal():
                mask = self._dataset.read_masks(1, window=spans(window))
            missing = missing | (mask[..., None] == 0)
        # An alpha band that is picked is data.
        if alphas := [x for x in self.alphas[:1] if x not in bands]:
            missing = missing | (self._values(window, alphas) == 0)
        return missing


def open_image(source: Any, cached: bool = False) -> ImageFile:
    """Read the header of a path, a PIL image or an array.

    With ``cached``, a large file that has no windows is decoded only once,
    into the cache on disk.

    Raises:
        BadData: If it is no image, or is past a limit.
    """
    if isinstance(source, np.ndarray):
        return ImageFile(source)
    if _is_untouched_file(source):  # Pillow would drop some of its bits.
        source = source.filename
    if isinstance(source, Image.Image):
        if source.format == 'TIFF':  # Pillow turns it upright as it decodes.
            source.load()
        return _PillowFile(Path('The image'), source)
    if not isinstance(source, str | os.PathLike):
        raise BadData(
            'An image must be an array, a PIL image or a path, got a '
            f'{type(source).__name__}.'
        )
    path = Path(source)
    with reading(path), path.open('rb') as stream:
        head = stream.read(16)
        file: ImageFile
        if path.suffix.lower() in (*UNREADABLE, *VIDEOS):
            raise format_error(path)
        if head[:4] in PREFIXES:
            file = _GdalFile(path, 'GTiff', _tiff_tags(head, stream))
        elif head.startswith(_JPEG_2000):
            file = _GdalFile(path, 'JP2OpenJPEG', {})
        else:
            try:
                file = _OpenedFile(path)
            except Image.UnidentifiedImageError:
                raise OSError('it is empty, or no known kind') from None
    file.is_cached = cached and math.prod(file.shape) >= cache.MIN_PIXELS
    return file


def too_large(path: Path, shape: Shape) -> str:
    return (
        f'{path} is {shape[1]}x{shape[0]}, too large to be held whole. Pass '
        '--scale, such as --scale 1, to work on it in tiles.'
    )


def apply_orientation(stored: np.ndarray, orientation: int) -> np.ndarray:
    mirrors, turns = _ORIENTATIONS[orientation]
    return np.rot90(stored[:, ::-1] if mirrors else stored, turns)


def undo_orientation(shown: np.ndarray, orientation: int) -> np.ndarray:
    return apply_orientation(shown, {6: 8, 8: 6}.get(orientation, orientation))


@contextmanager
def gdal() -> Iterator[None]:
    """Bound GDAL's cache, and accept files that are not georeferenced."""
    import rasterio  # It is slow to import, and most pictures do without it.

    with (
        rasterio.Env(GDAL_CACHEMAX=_GDAL_CACHE_BYTES),
        warnings.catch_warnings(),
    ):
        for kind in 'NotGeoreferencedWarning', 'NodataShadowWarning':
            warnings.simplefilter('ignore', getattr(rasterio.errors, kind))
        yield


def spans(window: Window) -> Any:
    """Return the window as rasterio takes it."""
    return tuple((x.start, x.stop) for x in window)


def _is_untouched_file(image: Any) -> bool:
    """Whether a PIL image is a file of ours that has not been decoded."""
    return (
        isinstance(image, PIL.ImageFile.ImageFile)
        and bool(image.tile and not image.decoderconfig)
        and image.format in ('PNG', 'PPM', 'TIFF')
        and not getattr(image, 'is_animated', False)
        and os.path.isfile(image.filename or '')
    )


def _open_dataset(path: Path, driver: str) -> Any:
    """Name the driver, as some others follow links to other files."""
    import rasterio

    with gdal():
        return rasterio.open(path.absolute(), driver=driver)


def _place(dataset: Any, path: Path) -> dict[str, Any]:
    place: dict[str, Any] = {}
    if not dataset.transform.is_identity:
        crs, sidecar = dataset.crs, path.with_suffix('.prj')
        if not crs and sidecar.is_file():
            crs = sidecar.read_text('utf-8-sig')
        place.update(crs=crs, transform=dataset.transform)
    elif dataset.gcps[0]:
        place.update(gcps=dataset.gcps[0], crs=dataset.gcps[1] or {})
    if dataset.rpcs:
        place.update(rpcs=dataset.rpcs)
    return place


def _tiff_tags(head: bytes, stream: BinaryIO) -> Any:
    # Pillow knows a BigTIFF by its little-endian header only.
    known = b'II+\0' + head[4:] if b'+' in head[:4] else b'II*\0' + head[4:8]
    tags = ImageFileDirectory_v2(known, prefix=head[:2])
    stream.seek(tags.next)
    with warnings.catch_warnings():
        warnings.simplefilter('ignore')  # GDAL reports the damage.
        tags.load(stream)
    return tags


def _orientation(tags: Any) -> int:
    tag = tags.get(Tag.Orientation)
    return tag if tag in _ORIENTATIONS else 1


def _stack_error(path: Path) -> BadData:
    return BadData(
        f'{path} is a stack of pages or frames. Save each as a file of its '
        'own.'
    )


@contextmanager
def _pillow_settings() -> Iterator[None]:
    """Make Pillow take images of any size, but no truncated ones."""
    with (
        _PILLOW_LOCK,
        replaced(Image, MAX_IMAGE_PIXELS=None),
        replaced(PIL.ImageFile, LOAD_TRUNCATED_IMAGES=False),
    ):
        yield
