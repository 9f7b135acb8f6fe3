"""The files that a segmenter writes for each image."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from mmengine.config import Config
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from mmdicattn.io.atomic import atomic_file, disk_usage
from mmdicattn.io.encoding import Encoding
from mmdicattn.io.labels import Style, png_writer, tiff_writer
from mmdicattn.io.overlays import Painter, as_picture, distinct_colours
from mmdicattn.io.problems import BadData
from mmdicattn.io.tiff import Tiff
from mmdicattn.io.tiles import Overview, Shape, Window
from mmdicattn.runtime.data_folders import datasets_in
from mmdicattn.runtime.inputs import Images
from mmdicattn.runtime.predictor import Model

FOLDERS = 'labels', 'masks', 'overlays'
PREVIEW_SIDE = 2048
_BYTES_PER_LABEL = 1 / 32  # About that of a busy scene, once compressed.


class Piece(NamedTuple):
    """The result of one tile."""

    core: Window
    labels: np.ndarray  # A pixel without data has the number of classes.
    preview: np.ndarray  # Its share of the image's overview.


class Outputs:
    """Writes each image's labels, mask and overlay, whole or not at all.

    The overlay comes last, and holds a stamp of the model and the image. So
    an overlay with the right stamp shows that an image is done.
    """

    def __init__(
        self,
        folder: Path,
        model: Model,
        files: Images,
        stamp: str,
        is_tiled: bool,
    ) -> None:
        self._folder, self._root, self._stamp = folder, files.root, stamp
        self._stems = _stems(files.names)
        self._is_tiled = is_tiled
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

    def holds_other_results(self, names: Iterable[Path]) -> bool:
        """Whether the folder has another model's classes, or stale results.

        ``names`` are the images that are not done. Ask before ``start``,
        which rewrites the list of classes.
        """
        listing = self._folder / 'classes.txt'
        if listing.is_file() and listing.read_bytes() != self._class_list:
            return True
        return any(self._path('overlays', name).exists() for name in names)

    def start(self) -> None:
        # Later runs know a folder of predictions by its overlays.
        (self._folder / 'overlays').mkdir(parents=True, exist_ok=True)
        with atomic_file(self._folder / 'classes.txt') as path:
            path.write_bytes(self._class_list)

    def label_path(self, name: Path) -> Path:
        return self._path('labels', name, self._suffixes(name)[0])

    def is_done(self, name: Path) -> bool:
        paths = (
            self._path(kind, name, suffix)
            for kind in self._styles
            for suffix in self._suffixes(name)
        )
        overlay = self._path('overlays', name)
        with suppress(OSError), Image.open(overlay) as file:
            is_current = file.info.get('stamp') == self._stamp_of(name)
            return is_current and all(map(Path.is_file, paths))
        return False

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
        stamp, overlay = self._stamp_of(name), self._path('overlays', name)
        image, labels = (Overview(shape, PREVIEW_SIDE) for _ in range(2))

        def write(piece: Piece) -> None:
            for writer in writers:
                writer(piece.core, piece.labels)
            image.paste(piece.core, piece.preview)
            labels.add(piece.core, piece.labels)

        with ExitStack() as stack:
            writers = [
                stack.enter_context(
                    self._writer(kind, name, suffix, shape, orientation)
                )
                for kind in self._styles
                for suffix in self._suffixes(name)
            ]
            yield write
            overlay.unlink(missing_ok=True)
        for suffix in {'.png', '.tif'} - {*self._suffixes(name)}:
            for kind in self._styles:  # An earlier run's would be stale.
                self._path(kind, name, suffix).unlink(missing_ok=True)
        base = Image.fromarray(as_picture(image.pixels))
        picture = self._painter.overlay(base, labels.pixels)
        picture = self._painter.with_legend(picture, np.unique(labels.pixels))
        text = PngInfo()
        text.add_text('stamp', stamp)
        with atomic_file(overlay) as path:
            picture.save(path, 'PNG', pnginfo=text, compress_level=1)

    def _writer(
        self, kind: str, name: Path, suffix: str, shape: Shape, turn: int
    ) -> Any:
        path, style = self._path(kind, name, suffix), self._styles[kind]
        if suffix == '.tif':
            if kind == 'labels' and len(style.table) == 257:  # 255 is a class.
                style = style._replace(
                    table=np.array([*range(256), 65535], 'u2')
                )
            tiff = Tiff.open(self._root / name)
            return tiff_writer(path, shape, style, tiff.place if tiff else {})
        is_stored = self._encoding and self._encoding.exif == 'stored'
        turn = turn if kind == 'masks' and is_stored else 1
        return png_writer(path, shape, style, turn)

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

    def _stamp_of(self, name: Path) -> str:
        stat = (self._root / name).stat()
        source = (self._root / name).resolve(), stat.st_size, stat.st_mtime_ns
        text = ascii((self._stamp, source))
        return hashlib.sha256(text.encode()).hexdigest()


def protect_annotations(cfg: Config, out: Path) -> None:
    """Refuse to overwrite true masks, which predictions look just like."""
    loaders = (cfg.get(f'{x}_dataloader') for x in ('train', 'val', 'test'))
    mask_folders = [
        Path(dataset.get('data_root') or '', folder).resolve()
        for loader in loaders
        for dataset in datasets_in(loader or {})
        if (folder := dataset.get('data_prefix', {}).get('seg_map_path'))
    ]
    has_predictions = (out / 'overlays').is_dir()
    for path in (out / x for x in ('masks', 'labels', 'classes.txt')):
        has_masks = any(x.is_relative_to(path.resolve()) for x in mask_folders)
        if path.exists() and (has_masks or not has_predictions):
            raise BadData(
                f'{path} seems to be your own, and would be overwritten. '
                'Choose another --out-dir.'
            )


def _stems(names: list[Path]) -> dict[Path, Path]:
    """Name outputs by stem, but keep a.jpg and a.png apart."""
    stems = Counter(str(name.with_suffix('')).lower() for name in names)
    clash = max(stems.values()) > 1
    return {name: name if clash else name.with_suffix('') for name in names}
