"""Writing labels, as they come, as a PNG or a GeoTIFF."""

import errno
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from .reader import gdal, spans, undo_orientation
from .tiles import Shape, Window, chunks

Write = Callable[[Window, np.ndarray], None]


class Style(NamedTuple):
    """How a file stores labels."""

    table: np.ndarray  # Each label's value or colour, and last that of none.
    palette: Any = None  # Each label's colour, for a colour table.

    def colour_table(self) -> dict[int, tuple[int, ...]]:
        colours = map(tuple, np.asarray(self.palette).tolist())
        return dict(zip(self.table[:-1].tolist(), colours, strict=False))


@contextmanager
def png_writer(
    file: AbstractContextManager[Path],
    shape: Shape,
    style: Style,
    orientation: int = 1,
) -> Iterator[Write]:
    """Collect labels, and then save them with ``orientation`` undone."""
    labels = np.empty(shape, np.min_scalar_type(len(style.table) - 1))
    yield labels.__setitem__
    labels = undo_orientation(labels, orientation)
    mode = Image.fromarray(style.table[None]).mode
    image = Image.new(mode, labels.shape[::-1])
    for rows, _ in chunks(labels.shape):
        image.paste(
            Image.fromarray(style.table.take(labels[rows], 0)), (0, rows.start)
        )
    if mode == 'L' and style.palette is not None:
        colours = style.colour_table()
        image.putpalette(
            [part for x in range(256) for part in colours.get(x, (0, 0, 0))]
        )
    with file as path:
        # Labels come in runs, which this finds four times as fast.
        image.save(path, 'PNG', compress_type=zlib.Z_RLE)


@contextmanager
def tiff_writer(
    path: Path, shape: Shape, style: Style, place: Mapping[str, Any]
) -> Iterator[Write]:
    """Write labels as they come, into a tiled and compressed GeoTIFF.

    GDAL keeps a CRS that GeoTIFF cannot express in ``NAME.aux.xml`` beside it.
    """
    import rasterio

    table = style.table.reshape(len(style.table), -1)
    if is_bilevel := table.dtype == bool:
        table = table.astype(np.uint8)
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
        **(dict(nbits=1) if is_bilevel else {}),
        **place,
    )

    def write(window: Window, labels: np.ndarray) -> None:
        (top, _), columns = spans(window)
        for rows, _ in chunks(labels.shape):
            values = table.take(labels[rows], 0).transpose(2, 0, 1)
            file.write(
                values, window=((top + rows.start, top + rows.stop), columns)
            )

    try:
        with gdal():
            with rasterio.open(path.absolute(), 'w', **profile) as file:
                if style.palette is not None and table.dtype.kind == 'u':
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
