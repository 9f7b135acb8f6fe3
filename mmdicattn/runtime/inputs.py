"""The images or clouds that ``predict`` and ``inspect`` read one by one."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.dist import all_gather_object
from mmengine.registry import init_default_scope
from rich.console import Console
from rich.progress import track

from mmdicattn.io.clouds import (
    SUFFIXES,
    find_clouds,
    points_to_read,
    read_cloud,
)
from mmdicattn.io.images import check_bits, find_images
from mmdicattn.io.problems import BadData
from mmdicattn.io.rasters import Raster, Reading, check_bands

from .pipelines import dataset_of, reading_of, takes_clouds

Skip = Callable[[Path], bool]
# Rotations by 90 degrees about x, which multiply (N, 3) points from the right.
_ROTATIONS = {
    None: np.eye(3),
    'y-to-z': np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
    'z-to-y': np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
}


class Images:
    """Reads files, and keeps the errors of unreadable ones for the end."""

    unit = 'image'

    def __init__(
        self, root: Path, names: list[Path], reading: Reading | None = None
    ) -> None:
        self.root, self.names, self.reading = root, names, reading or Reading()
        self.unreadable: dict[Path, str] = {}  # Each file's error.

    @contextmanager
    def noting_errors(self, name: Path) -> Iterator[None]:
        try:
            yield
        except (BadData, FileNotFoundError) as error:
            self.unreadable[name] = str(error)

    def read(self, name: Path) -> np.ndarray | None:
        with self.noting_errors(name):
            return self._decode(self.root / name)
        return None

    def each(
        self, description: str, start: int = 0, step: int = 1
    ) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each readable file's index in ``names``, and its content."""
        bar = Console(stderr=True, quiet=start > 0)
        numbers = range(start, len(self.names), step)
        for number in track(numbers, description, console=bar):
            if (content := self.read(self.names[number])) is not None:
                yield number, content

    def share_errors(self) -> None:
        """Learn the errors that the other processes have met."""
        for errors in all_gather_object(self.unreadable):
            self.unreadable.update(errors)

    def summary(self) -> str:
        total = len(self.names)
        return f'{total - len(self.unreadable)} of {total} {self.unit}s'

    def refuse_unreadable(self) -> None:
        """Raise for the unreadable files, once the readable ones are done."""
        if errors := [text for _, text in sorted(self.unreadable.items())]:
            head = f'These files are not readable {self.unit}s:'
            raise ValueError(f'{head} ' + '\n'.join(errors))

    def _decode(self, path: Path) -> np.ndarray:
        return Raster(path, self.reading).read().values


class Clouds(Images):
    unit = 'cloud'

    def __init__(
        self, root: Path, names: list[Path], count: int, turn: str | None
    ) -> None:
        super().__init__(root, names)
        self._count = count
        self._rotation = _ROTATIONS[turn].astype(np.float32)

    def _decode(self, path: Path) -> np.ndarray:
        return read_cloud(path, self._count) @ self._rotation


def find_inputs(
    cfg: Config,
    source: Path,
    skip: Skip,
    turn: str | None,
    bits: int | None,
    bands: Sequence[int] | None = None,
) -> Images:
    check_bits('image_bits', bits)
    if turn not in list(_ROTATIONS):
        raise ValueError(f"turn must be 'y-to-z' or 'z-to-y', got {turn!r}.")
    if takes_clouds(cfg):
        if bands:
            raise ValueError('--bands is for images.')
        return _find_clouds(cfg, source, turn)
    reading = reading_of(dataset_of(cfg, 'test', 'val'))
    return find_files(reading, source, skip, turn, bits, bands)


def find_files(
    reading: Reading,
    source: Path,
    skip: Skip,
    turn: str | None,
    bits: int | None,
    bands: Sequence[int] | None,
) -> Images:
    """Find images, which are read as the model asks but for the flags."""
    if turn is not None:
        raise ValueError('--turn is for clouds, and the model takes images.')
    check_bands(bands)
    given = dict(bits=bits or reading.bits, bands=bands or reading.bands)
    return Images(
        *find_images(source, skip), Reading.of(vars(reading) | given)
    )


def _find_clouds(cfg: Config, source: Path, turn: str | None) -> Clouds:
    if not source.exists():
        raise FileNotFoundError(f'There is no cloud or folder {source}.')
    root = source if source.is_dir() else source.parent
    paths = find_clouds(source) if source.is_dir() else [source]
    if not paths:
        raise FileNotFoundError(
            f'{source} holds no cloud ({", ".join(SUFFIXES)}).'
        )
    init_default_scope(cfg.default_scope)
    count = points_to_read(Compose(dataset_of(cfg, 'test', 'val').pipeline))
    return Clouds(root, [x.relative_to(root) for x in paths], count, turn)
