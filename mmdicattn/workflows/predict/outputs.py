"""The files that a segmenter writes for each image."""

import math
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from mmdicattn.inference.predictor import Piece, Predictor
from mmdicattn.io.encoding import background_of
from mmdicattn.io.label_writers import Style, Write, png_writer, tiff_writer
from mmdicattn.io.masks import IGNORED
from mmdicattn.io.overlays import Painter, as_picture
from mmdicattn.io.polygon_writers import write_geojson, write_labelme
from mmdicattn.io.problems import BadData
from mmdicattn.io.reader import ImageFile, open_image
from mmdicattn.io.tiles import Overview, Shape
from mmdicattn.io.writer import Writer, disk_usage
from mmdicattn.runtime.inputs import Inputs

FOLDERS = 'labels', 'masks', 'overlays', 'polygons'
PREVIEW_SIDE = 2048
_SUFFIXES = '.png', '.tif', '.tif.aux.xml'
_BYTES_PER_LABEL = 1 / 32  # About that of a busy scene, once compressed.


class Outputs:
    """Writes each image's labels, mask and overlay, whole or not at all.

    An image is done if the same call wrote all of them, and none has changed.
    """

    def __init__(
        self, writer: Writer, model: Predictor, files: Inputs, polygons: bool
    ) -> None:
        self._writer, self._root, self._folder = writer, files.root, Path()
        self._stems, self._is_tiled = _stems(files.names), bool(model.tiling)
        self.done: set[Path] = set()
        spec = model.spec
        self._class_list = '\n'.join([*spec.classes, '']).encode()
        self._painter = Painter(spec.classes, spec.colours)
        self._numbers = Style(model.label_numbers(), spec.colours)
        self._encoding = spec.mask_encoding()
        self._has_polygons, self._classes = polygons, [*spec.classes]
        self._kinds = FOLDERS[: 2 if self._encoding else 1]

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
        paths = [self._path('labels', name, x) for x in _SUFFIXES]
        return next(filter(Path.exists, paths), paths[0])

    def require_space(self, name: Path, shape: Shape) -> None:
        pixels = math.prod(shape)
        labels = _BYTES_PER_LABEL * len(self._kinds) * pixels
        size = labels + 3 * min(pixels, PREVIEW_SIDE**2)
        if (free := disk_usage(self._folder).free) < size:
            raise BadData(
                f'The disk of {self._folder} has {free / 1e6:,.1f} MB free, '
                f'and the outputs of {name} need about {size / 1e6:,.1f}. '
                'Free some space, or choose another --out-dir.'
            )

    @contextmanager
    def writing(
        self, name: Path, file: ImageFile
    ) -> Iterator[Callable[[Piece], None]]:
        """Yield a function that takes the image's pieces, in any order.

        A piece's pixels are its share of the image's overview.
        """
        image, labels = (Overview(file.shape, PREVIEW_SIDE) for _ in range(2))

        def write(piece: Piece) -> None:
            for writer in writers:
                writer(piece.core, piece.labels)
            image.paste(piece.core, piece.pixels)
            labels.add(piece.core, piece.labels)

        maps, polygons = self._maps(name, file), self._polygons(name, file)
        with ExitStack() as stack:
            writers = [
                stack.enter_context(self._labels_file(path, style, file))
                for path, style in maps.items()
            ]
            yield write
            # An earlier run's, in another format, would be stale.
            for path in {*self._paths(name)[:-1]} - {*maps, polygons}:
                self._writer.remove(path)
        if polygons:
            self._write_polygons(polygons, name)
        base = Image.fromarray(as_picture(image.pixels))
        picture = self._painter.overlay(base, labels.pixels)
        found = np.flatnonzero(np.bincount(labels.pixels.ravel()))
        page = np.asarray(self._painter.with_legend(picture, found))
        with self._writer.file(self._path('overlays', name)) as path:
            # OpenCV encodes twice as fast as Pillow.
            bgr = cv2.cvtColor(page, cv2.COLOR_RGB2BGR)
            path.write_bytes(cv2.imencode('.png', bgr)[1].data)

    @contextmanager
    def _labels_file(
        self, path: Path, style: Style, image: ImageFile
    ) -> Iterator[Write]:
        if path.suffix == '.png':
            is_mask = style is not self._numbers
            is_stored = self._encoding and self._encoding.exif == 'stored'
            turn = image.orientation if is_mask and is_stored else 1
            file = self._writer.file(path)
            with png_writer(file, image.shape, style, turn) as write:
                yield write
            return
        # GDAL may write a second file beside it.
        with self._writer.files(path.parent) as scratch:
            arguments = scratch / path.name, image.shape, style
            with tiff_writer(*arguments, image.header.place) as write:
                yield write

    def _maps(self, name: Path, image: ImageFile) -> dict[Path, Style]:
        """Tiles of a TIFF give a TIFF. Else a PNG, and a GeoTIFF beside it."""
        suffixes = ['.png', '.tif'] if image.header.place else ['.png']
        if self._is_tiled and image.by_gdal and image.orientation == 1:
            suffixes = ['.tif']
        maps = {self._path('labels', name, x): self._numbers for x in suffixes}
        if encoding := self._encoding:
            colours = encoding.palette if encoding.form == 'palette' else None
            for suffix in suffixes:
                table = encoding.table(for_png=suffix == '.png')
                if table.dtype.kind == 'i':  # No PNG holds these values.
                    suffix, table = '.tif', encoding.table(for_png=False)
                maps[self._path('masks', name, suffix)] = Style(table, colours)
        return maps

    def _polygons(self, name: Path, image: ImageFile) -> Path | None:
        """Labels in a TIFF give GeoJSON, and the others labelme's files."""
        if not self._has_polygons:
            return None
        has_tiff = self._path('labels', name, '.tif') in self._maps(
            name, image
        )
        return self._path(
            'polygons', name, '.geojson' if has_tiff else '.json'
        )

    def _write_polygons(self, path: Path, name: Path) -> None:
        values = self._numbers.table.tolist()
        names = dict(zip(values, [*self._classes, IGNORED], strict=True))
        # It needs no shapes, if what they leave out is read as that class.
        background, encoding = background_of(self._classes), self._encoding
        if encoding and encoding.form == 'shapes':
            background = encoding.uncovered
        blank = self._classes.index(background) if background else None
        with self._writer.file(path) as partial:
            if path.suffix == '.geojson':
                write_geojson(
                    partial, self._path('labels', name, '.tif'), names, blank
                )
            else:
                labels = open_image(self._path('labels', name)).read()[0][
                    ..., 0
                ]
                write_labelme(
                    partial,
                    labels,
                    names,
                    blank,
                    self._root / name,
                    path.parent,
                )

    def _is_done(self, name: Path) -> bool:
        if not self._writer.is_own(self._path('overlays', name)):
            return False
        with suppress(BadData):  # It is reported when the image is read.
            image = open_image(self._root / name)
            paths = *self._maps(name, image), self._polygons(name, image)
            return all(map(self._writer.is_own, filter(None, paths)))
        return False

    def _path(self, kind: str, name: Path, suffix: str = '.png') -> Path:
        return self._folder / kind / f'{self._stems[name]}{suffix}'

    def _paths(self, name: Path) -> list[Path]:
        maps = (self._path(k, name, x) for k in self._kinds for x in _SUFFIXES)
        suffixes = ('.json', '.geojson') if self._has_polygons else ()
        polygons = (self._path('polygons', name, x) for x in suffixes)
        return [*maps, *polygons, self._path('overlays', name)]


def _stems(names: list[Path]) -> dict[Path, Path]:
    """Name outputs by stem, but keep a.jpg and a.png apart."""
    stems = {name: name.with_suffix('') for name in names}
    # In turn, a.jpg.png must not take the name that a.jpg has kept.
    taken = [*stems.values(), *(x for x in names if x.suffix)]
    counts = Counter(str(x).lower() for x in taken)
    return {
        name: name if counts[str(stem).lower()] > 1 else stem
        for name, stem in stems.items()
    }
