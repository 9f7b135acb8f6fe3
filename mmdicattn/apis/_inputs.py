"""The images or clouds that a command goes through, one by one."""

from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from mmengine.config import Config
from mmengine.dataset import Compose
from mmengine.registry import init_default_scope
from rich.console import Console
from rich.progress import track

from ._images import find_images, read_image, refuse_unreadable
from ._pipelines import dataset_of, takes_clouds

Skip = Callable[[Path], bool]
# Quarter turns about x, for rows of points.
_TURNS = {
    None: np.eye(3),
    'y-to-z': np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]),
    'z-to-y': np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]]),
}


class Images:
    unit = 'image'

    def __init__(self, root: Path, names: list[Path]) -> None:
        self.root, self.names = root, names
        self.unreadable: list[Path] = []

    def read(self, name: Path) -> np.ndarray | None:
        return read_image(self.root / name)

    def each(self, doing: str) -> Iterator[tuple[int, np.ndarray]]:
        """Yield those that can be read, with their places in ``names``."""
        names = track(self.names, doing, console=Console(stderr=True))
        for number, name in enumerate(names):
            if (content := self.read(name)) is None:
                self.unreadable.append(name)
            else:
                yield number, content

    def summary(self) -> str:
        total = len(self.names)
        return f'{total - len(self.unreadable)} of {total} {self.unit}s'

    def refuse_unreadable(self) -> None:
        """Call it once the others are done."""
        refuse_unreadable([self.root / name for name in self.unreadable])


class Clouds(Images):
    unit = 'cloud'

    def __init__(
        self, root: Path, names: list[Path], count: int, turn: str | None
    ) -> None:
        super().__init__(root, names)
        self._count, self._turn = count, _TURNS[turn].astype(np.float32)
        self._causes: list[str] = []

    def read(self, name: Path) -> np.ndarray | None:
        from ..points._extra import MissingExtra
        from ..points._files import read_cloud

        try:
            return read_cloud(self.root / name, self._count) @ self._turn
        except MissingExtra:
            raise
        except (FileNotFoundError, ValueError) as error:
            self._causes.append(str(error))
            return None

    def refuse_unreadable(self) -> None:
        if self._causes:
            raise ValueError('\n'.join(self._causes))


def find_inputs(
    cfg: Config, source: Path, skip: Skip, turn: str | None
) -> Images:
    if takes_clouds(cfg):
        return _find_clouds(cfg, source, turn)
    if turn is not None:
        raise ValueError('--turn is for clouds, and the model takes images.')
    return Images(*find_images(source, skip))


def _find_clouds(cfg: Config, source: Path, turn: str | None) -> Clouds:
    from ..points._files import SUFFIXES
    from ..points._folder import find_clouds
    from ..points._transforms import points_to_read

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
