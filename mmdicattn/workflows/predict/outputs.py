"""The files that a segmenter writes for each image."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from mmdicattn.io.encoding import Encoding
from mmdicattn.io.labels import Style, Write, png_writer, tiff_writer
from mmdicattn.io.overlays import Painter, as_picture, distinct_colours
from mmdicattn.io.problems import BadData
from mmdicattn.io.tiff import Tiff
from mmdicattn.io.tiles import Overview, Shape, Window
from mmdicattn.io.writer import Writer, disk_usage
from mmdicattn.runtime.inputs import Images
from mmdicattn.runtime.predictor import Model

FOLDERS = 'labels', 'masks', 'overlays'
PREVIEW_SIDE = 2048
_SUFFIXES = '.png', '.tif', '.tif.aux.xml'
_BYTES_PER_LABEL = 1 / 32  # About that of a busy scene, once compressed.


class Piece(NamedTuple):
    """The result of one tile."""

    core: Window
    labels: np.ndarray  # A pixel without data has the number of classes.
    preview: np.ndarray  # Its share of the image's overview.


class Outputs:
    """Writes each image's labels, mask and overlay, whole or not at all.

    An image is done if the same call wrote all of them, and none has changed.
    """

    def __init__(
        self, writer: Writer, model: Model, files: Images, is_tiled: bool
    ) -> None:
        self._writer, self._root = writer, files.root
        self._stems, self._is_tiled = _stems(files.names), is_tiled
        self._folder = Path()
        self.done: set[Path] = set()
        count, meta = model.num_classes, model.metainfo
        classes = meta.get('classes') or [*map(str, range(count))]
        self._class_list = '\n'.join([*classes, '']).encode()
        palette = meta.get('palette') or distinct_colours(count)
        self._painter = Painter(classes, palette)

        dtype = np.uint8 if count <= 256 else np.uint16
        numbers = np.array([*range(count), np.iinfo(dtype).max], dtype)
        self._styles = dict(labels=Style(numbers, palette))
        self._encoding = encoding = Encoding.of(meta)
        if encoding is not None:
            colours = encoding.palette if encoding.form == 'palette' else None
            self._styles['masks'] = Style(encoding.table(), colours)

    def use(self, folder: Path) -> None:
        self._folder = self._writer.root = folder
        for name in self._stems:
            self._writer.made_from(self._root / name, *self._paths(name))

    def pending(self, folder: Path) -> list[Path]:
        """Use the folder, and list the files to write or delete in it."""
        self.use(folder)
        self.done = set(filter(self._is_done, self._stems))
        names = (name for name in self._stems if name not in self.done)
        paths = [path for name in names for path in self._paths(name)]
        listing = folder / 'classes.txt'
        if listing.is_file() and listing.read_bytes() == self._class_list:
            return paths  # Calls with the same classes can share a folder.
        return [*paths, listing]

    def start(self) -> None:
        with self._writer.file(self._folder / 'classes.txt') as path:
            path.write_bytes(self._class_list)

    def label_path(self, name: Path) -> Path:
        return self._path('labels', name, self._suffixes(name)[0])

    def require_space(self, name: Path, shape: Shape) -> None:
        pixels = math.prod(shape)
        labels = _BYTES_PER_LABEL * len(self._styles) * pixels
        size = labels + 3 * min(pixels, PREVIEW_SIDE**2)
        if (free := disk_usage(self._folder).free) < size:
            raise BadData(
                f'The disk of {self._folder} has {free / 1e6:,.1f} MB free, '
                f'and the outputs of {name} need about {size / 1e6:,.1f}. '
                'Free some space, or choose another --out-dir.'
            )

    @contextmanager
    def writing(
        self, name: Path, shape: Shape, orientation: int
    ) -> Iterator[Callable[[Piece], None]]:
        """Yield a function that takes the image's pieces, in any order."""
        image, labels = (Overview(shape, PREVIEW_SIDE) for _ in range(2))

        def write(piece: Piece) -> None:
            for writer in writers:
                writer(piece.core, piece.labels)
            image.paste(piece.core, piece.preview)
            labels.add(piece.core, piece.labels)

        suffixes = self._suffixes(name)
        with ExitStack() as stack:
            writers = [
                stack.enter_context(
                    self._labels_file(kind, name, suffix, shape, orientation)
                )
                for kind in self._styles
                for suffix in suffixes
            ]
            yield write
            for kind in self._styles:  # An earlier run's would be stale.
                for suffix in {*_SUFFIXES} - {*suffixes}:
                    self._writer.remove(self._path(kind, name, suffix))
        base = Image.fromarray(as_picture(image.pixels))
        picture = self._painter.overlay(base, labels.pixels)
        picture = self._painter.with_legend(picture, np.unique(labels.pixels))
        with self._writer.file(self._path('overlays', name)) as path:
            picture.save(path, 'PNG', compress_level=1)

    @contextmanager
    def _labels_file(
        self, kind: str, name: Path, suffix: str, shape: Shape, turn: int
    ) -> Iterator[Write]:
        path, style = self._path(kind, name, suffix), self._styles[kind]
        with self._writer.files(path.parent) as scratch:
            if suffix == '.png':
                is_stored = self._encoding and self._encoding.exif == 'stored'
                turn = turn if kind == 'masks' and is_stored else 1
                opened = png_writer(scratch / path.name, shape, style, turn)
            else:
                if kind == 'labels' and len(style.table) == 257:
                    table = np.array([*range(256), 65535], 'u2')
                    style = style._replace(table=table)  # 255 is a class.
                tiff = Tiff.open(self._root / name)
                place = tiff.place if tiff else {}
                opened = tiff_writer(scratch / path.name, shape, style, place)
            with opened as write:
                yield write

    def _is_done(self, name: Path) -> bool:
        if not self._writer.is_own(self._path('overlays', name)):
            return False
        with suppress(BadData):  # It is reported when the image is read.
            return all(
                self._writer.is_own(self._path(kind, name, suffix))
                for suffix in self._suffixes(name)
                for kind in self._styles
            )
        return False

    def _suffixes(self, name: Path) -> list[str]:
        """Tiles of a TIFF give a TIFF. Else a PNG, and a GeoTIFF beside it."""
        tiff = Tiff.open(self._root / name)
        if not (tiff and tiff.dataset and tiff.is_upright):
            return ['.png']
        if self._is_tiled:
            return ['.tif']
        return ['.png', '.tif'] if tiff.place else ['.png']

    def _path(self, kind: str, name: Path, suffix: str = '.png') -> Path:
        return self._folder / kind / f'{self._stems[name]}{suffix}'

    def _paths(self, name: Path) -> list[Path]:
        maps = (
            self._path(k, name, x) for k in self._styles for x in _SUFFIXES
        )
        return [*maps, self._path('overlays', name)]


def _stems(names: list[Path]) -> dict[Path, Path]:
    """Name outputs by stem, but keep a.jpg and a.png apart."""
    stems = Counter(str(name.with_suffix('')).lower() for name in names)
    clash = max(stems.values()) > 1
    return {name: name if clash else name.with_suffix('') for name in names}
