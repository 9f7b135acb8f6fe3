"""What a TIFF's tags say, and reading windows of it through rasterio."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import PREFIXES, ImageFileDirectory_v2

from .problems import BadData, LimitExceeded, reading
from .tiles import Window, chunks, shape_of

MAX_SIDE = 2**20
INSTALL = 'Run: pip install rasterio'
_MAX_BLOCK_BYTES = 2**30
# GDAL's own default is a share of the machine's memory.
_CACHE_BYTES = 2**28
# The values of PhotometricInterpretation, and the bands that each explains.
GREY, RGB, PALETTE, CMYK, YCBCR = 1, 2, 3, 5, 6
_COLOUR_BANDS = {RGB: 3, CMYK: 4, YCBCR: 3, 8: 3}
_ALPHAS = 1, 2  # The values of ExtraSamples that mean transparency.
_GEO_TAGS = {33550, 33922, 34264}  # Pixel scale, tie points, transformation


class Tiff:
    """A TIFF's first page. Its tags need no rasterio, and its pixels do."""

    def __init__(self, path: Path, tags: Any, is_stack: bool) -> None:
        def values(tag: int, default: Any) -> list[Any]:
            return np.ravel(tags.get(tag, default)).tolist()

        self.path, self._is_stack = path, is_stack
        self.shape = tags[Tag.ImageLength], tags[Tag.ImageWidth]
        self.count: int = tags.get(Tag.SamplesPerPixel, 1)
        self.bits: int = values(Tag.BitsPerSample, 1)[0]
        self.is_unsigned = values(Tag.SampleFormat, 1)[0] == 1
        self.photometric = tags.get(Tag.PhotometricInterpretation, GREY)
        self.is_jpeg = tags.get(Tag.Compression) in (6, 7)
        self.is_upright = tags.get(Tag.Orientation, 1) == 1
        self.has_geo_tags = not _GEO_TAGS.isdisjoint(tags)
        self._is_tiled = Tag.TileWidth in tags

        extras = values(Tag.ExtraSamples, [])
        numbered = enumerate(extras, self.count - len(extras) + 1)
        self.alphas = [band for band, kind in numbered if kind in _ALPHAS]
        self.colours = _COLOUR_BANDS.get(self.photometric, 1)
        # One band beyond the colours, of which the tags say nothing.
        self.may_have_alpha = self.count == self.colours + 1 and not extras
        self.dataset: Any = self._open() if find_spec('rasterio') else None

    @classmethod
    def open(cls, path: Path) -> 'Tiff | None':
        """Return None for a file of another format."""
        with reading(path), path.open('rb') as file:
            if (head := file.read(16))[:4] not in PREFIXES:
                return None
            # Pillow knows a BigTIFF by its little-endian header only.
            is_big = b'+' in head[:4]
            known = b'II+\0' + head[4:] if is_big else b'II*\0' + head[4:8]
            tags, second = (
                ImageFileDirectory_v2(known, prefix=head[:2]) for _ in range(2)
            )
            with warnings.catch_warnings():
                warnings.simplefilter('ignore')  # Damage raises further on.
                file.seek(tags.next)
                tags.load(file)
                if Tag.ImageWidth not in tags:
                    raise OSError('it is truncated')
                if tags.next:
                    file.seek(tags.next)
                    second.load(file)
                # A second page may also be a smaller preview, or GDAL's mask.
                is_stack = second.get(Tag.ImageWidth) == tags[Tag.ImageWidth]
                is_mask = second.get(Tag.NewSubfileType, 0) & 4
                return cls(path, tags, is_stack and not is_mask)

    @property
    def data_bands(self) -> list[int]:
        """The bands that are not alpha, counted from 1."""
        return [x for x in range(1, self.count + 1) if x not in self.alphas]

    @property
    def has_windows(self) -> bool:
        """Whether rasterio is here, and would see what Pillow sees."""
        return bool(
            self.dataset
            and self.is_upright
            and not self._is_stack
            and self.photometric in (GREY, RGB, PALETTE, YCBCR)
        )

    @property
    def place(self) -> dict[str, Any]:
        """The georeferencing, as arguments of ``rasterio.open``."""
        dataset, place = self.dataset, dict[str, Any]()
        if not dataset.transform.is_identity:
            place.update(crs=dataset.crs, transform=dataset.transform)
        elif dataset.gcps[0]:
            place.update(gcps=dataset.gcps[0], crs=dataset.gcps[1] or {})
        if dataset.rpcs:
            place.update(rpcs=dataset.rpcs)
        return place

    def chunks(self) -> list[Window]:
        return chunks(self.shape, self.count, square=self._is_tiled)

    def read(self, window: Window, bands: Sequence[int]) -> np.ndarray:
        """Return (H, W, bands) values."""
        shape = *shape_of(window), len(bands)
        values = np.empty(shape, self.dataset.dtypes[0])
        with reading(self.path), gdal():
            out = values.transpose(2, 0, 1)
            self.dataset.read([*bands], window=spans(window), out=out)
        return values

    def missing(self, window: Window, bands: Sequence[int]) -> Any:
        """Return where each band is nodata or transparent, or else False."""
        flags = {x.name for x in self.dataset.mask_flag_enums[bands[0] - 1]}
        missing: Any = False
        if flags.isdisjoint(['all_valid', 'alpha']):
            with reading(self.path), gdal():
                masks = self.dataset.read_masks([*bands], window=spans(window))
            missing = masks.transpose(1, 2, 0) == 0
            if self.dataset.nodata == 0:
                # A dark pixel may well be 0 in only some of its bands.
                missing &= missing.all(2, keepdims=True)
        # GDAL heeds alpha in some files only. One that is picked is data.
        if alphas := [x for x in self.alphas[:1] if x not in bands]:
            is_clear = self.read(window, alphas) == 0
            missing = missing | is_clear.repeat(len(bands), 2)
        return missing

    def _open(self) -> Any:
        import rasterio

        H, W = self.shape
        if max(H, W) > MAX_SIDE:
            raise LimitExceeded(
                f'{self.path} is {W}x{H}, past the limit of {MAX_SIDE:,} '
                'pixels a side. Cut it into parts.'
            )
        with gdal():
            dataset = rasterio.open(self.path.absolute(), driver='GTiff')
        if 'complex' in dataset.dtypes[0]:
            raise BadData(
                f'{self.path} holds complex numbers. Save their real and '
                'imaginary parts, or their magnitudes, as bands.'
            )
        block = np.prod(dataset.block_shapes[0]) * self.count * self.bits / 8
        if block > _MAX_BLOCK_BYTES:
            raise LimitExceeded(
                f'{self.path} is stored in blocks of {block / 2**30:.1f} GiB, '
                'past the limit of 1. Save it in tiles: gdal_translate -co '
                'TILED=YES does.'
            )
        return dataset


@contextmanager
def gdal() -> Iterator[None]:
    """Bound GDAL's cache, and accept files that have no place on Earth."""
    import rasterio

    with rasterio.Env(GDAL_CACHEMAX=_CACHE_BYTES), warnings.catch_warnings():
        for kind in 'NotGeoreferencedWarning', 'NodataShadowWarning':
            warnings.simplefilter('ignore', getattr(rasterio.errors, kind))
        yield


def spans(window: Window) -> Any:
    """Return the window as rasterio takes it."""
    return tuple((x.start, x.stop) for x in window)
