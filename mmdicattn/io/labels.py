"""Reading a mask as labels, and writing labels as a PNG or a GeoTIFF."""

import errno
import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from . import cache
from .encoding import Encoding
from .images import apply_orientation, undo_orientation
from .masks import MaskFile
from .rasters import stored_shape
from .tiff import Tiff, gdal, spans
from .tiles import Shape, Window, chunks, whole

Write = Callable[[Window, np.ndarray], None]


class Labels:
    """The labels of a ``SegFolder``'s sample, on its upright image.

    ``mapped`` is as for a ``Raster``.
    """

    def __init__(
        self, sample: Mapping[str, Any], mapped: bool = False
    ) -> None:
        if (encoding := sample.get('mask_encoding')) is None:
            raise ValueError(
                'mmdicattn.LoadMask and LoadCrop serve mmdicattn.SegFolder. '
                'For other datasets, use LoadAnnotations.'
            )
        self._encoding: Encoding = encoding
        self._path = path = Path(sample['seg_map_path'])
        self.shape: Shape = tuple(sample['image_shape'])
        self._image = Path(sample['img_path']), self.shape
        self._orientation = sample.get('exif_orientation', 1)
        self._array: np.ndarray | None = None

        tiff = Tiff.open(path)
        if tiff and self._orientation == 1 and MaskFile.has_windows(tiff):
            self._file = MaskFile(path, bool(encoding.threshold))
            self._file.rotation(*self._image, 1, None)
        elif mapped and math.prod(stored_shape(path)) >= cache.MIN_PIXELS:
            key = encoding.settings(), encoding.palette, self._orientation
            (self._array,) = cache.mapped(
                path, (key, self.shape), lambda: [self._decode()]
            )
        else:
            self._array = self._decode()

    def chunks(self) -> list[Window]:
        if self._array is None:
            return self._file.chunks()
        return chunks(self.shape)

    def read(self, window: Window | None = None) -> np.ndarray:
        window = window or whole(self.shape)
        if self._array is None:
            return self._labels(self._file, window)
        return np.require(
            np.asarray(self._array[window]), requirements=['C', 'W']
        )

    def _decode(self) -> np.ndarray:
        encoding = self._encoding
        file = MaskFile(self._path, bool(encoding.threshold))
        turn = file.rotation(*self._image, self._orientation, encoding.exif)
        dtype = np.min_scalar_type(encoding.ignore_index)
        labels = np.empty(file.shape, dtype)
        for window in file.chunks():
            labels[window] = self._labels(file, window)
        return apply_orientation(labels, turn)

    def _labels(self, file: MaskFile, window: Window) -> np.ndarray:
        mask = file.read(window)
        return self._encoding.labels(mask.values)[mask.indices]


class Style(NamedTuple):
    """How a file stores labels."""

    table: np.ndarray  # Each label's value or colour, and last that of none.
    palette: Any = None  # Each label's colour, for a colour table.

    def colour_table(self) -> dict[int, tuple[int, ...]]:
        colours = map(tuple, np.asarray(self.palette).tolist())
        return dict(zip(self.table[:-1].tolist(), colours, strict=False))


@contextmanager
def png_writer(
    path: Path, shape: Shape, style: Style, orientation: int = 1
) -> Iterator[Write]:
    """Collect labels, and save them with ``orientation`` undone."""
    labels = np.empty(shape, np.min_scalar_type(len(style.table) - 1))
    yield labels.__setitem__
    labels = undo_orientation(labels, orientation)
    mode = Image.fromarray(style.table[None]).mode
    image = Image.new(mode, labels.shape[::-1])
    for rows, _ in chunks(labels.shape):
        image.paste(
            Image.fromarray(style.table[labels[rows]]), (0, rows.start)
        )
    if mode == 'L' and style.palette is not None:
        colours = style.colour_table()
        image.putpalette(
            [part for x in range(256) for part in colours.get(x, (0, 0, 0))]
        )
    image.save(path, 'PNG')


@contextmanager
def tiff_writer(
    path: Path, shape: Shape, style: Style, place: Mapping[str, Any]
) -> Iterator[Write]:
    """Write labels as they come, into a tiled and compressed GeoTIFF.

    GDAL keeps a CRS that GeoTIFF cannot express in ``NAME.aux.xml`` beside it.
    """
    import rasterio

    table = style.table.reshape(len(style.table), -1)
    has_values = table.shape[1] == 1
    is_blank_spare = has_values and table[-1] not in table[:-1]
    profile = dict(
        driver='GTiff',
        height=shape[0],
        width=shape[1],
        count=table.shape[1],
        dtype=table.dtype,
        nodata=table[-1, 0] if is_blank_spare else None,
        tiled=True,
        compress='deflate',
        bigtiff='if_safer',
        **place,
    )

    def write(window: Window, labels: np.ndarray) -> None:
        (top, _), columns = spans(window)
        for rows, _ in chunks(labels.shape):
            values = table[labels[rows]].transpose(2, 0, 1)
            file.write(
                values, window=((top + rows.start, top + rows.stop), columns)
            )

    try:
        with gdal():
            with rasterio.open(path.absolute(), 'w', **profile) as file:
                if has_values and style.palette is not None:
                    file.write_colormap(1, style.colour_table())
                yield write
            _check_complete(path)
    except rasterio.errors.RasterioError as error:
        cause = str(error.__cause__ or error)
        raise OSError(errno.EIO, cause, str(path)) from error


def _check_complete(path: Path) -> None:
    """GDAL writes its last blocks on closing, and raises nothing then."""
    import rasterio

    with rasterio.open(path.absolute()) as file:
        for (row, column), _ in file.block_windows(1):
            file.block_size(1, row, column)  # It raises for an absent block.
        for window in chunks(file.shape, square=True):
            file.read(1, window=spans(window))
