"""The images or clouds that ``predict`` and ``inspect`` read one by one."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from mmengine.dist import all_gather_object, is_main_process
from rich.console import Console
from rich.progress import track

from mmdicattn.inference.configs import CLOUDS
from mmdicattn.inference.predictor import Predictor
from mmdicattn.io import clouds
from mmdicattn.io.folders import find_images, other_files
from mmdicattn.io.problems import BadData, abbreviate

Skip = Callable[[Path], bool]
# Rotations by 90 degrees about x, which multiply (N, 3) points from the right.
_ROTATIONS = {
    'y-to-z': np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]], np.float32),
    'z-to-y': np.array([[1, 0, 0], [0, 0, -1], [0, 1, 0]], np.float32),
}


class Inputs:
    """Reads a model's files, and keeps their errors for the end.

    Args:
        model: It says whether they are images or clouds, and reads them.
        source: A file, or a folder of them.
        skip: Tells earlier outputs from the images.
        turn: 'y-to-z' or 'z-to-y', to rotate clouds.
    """

    def __init__(
        self, model: Predictor, source: Path, skip: Skip, turn: str | None
    ) -> None:
        if turn not in [None, *_ROTATIONS]:
            raise ValueError(
                f"turn must be 'y-to-z' or 'z-to-y', got {turn!r}."
            )
        self._model, self._turn = model, turn
        self.unreadable: dict[Path, str] = {}  # Each file's error.
        if model.spec.task == CLOUDS:
            if model.spec.bands.bands:
                raise ValueError('--bands is for images.')
            self.unit, (self.root, self.names) = 'cloud', _find_clouds(source)
            return
        if turn is not None:
            raise ValueError(
                '--turn is for clouds, and the model takes images.'
            )
        self.unit, (self.root, self.names) = 'image', find_images(source, skip)
        if is_main_process() and (others := other_files(source)):
            print(f'Not images: {abbreviate(others, 3)}', file=sys.stderr)

    @contextmanager
    def noting_errors(self, name: Path) -> Iterator[None]:
        try:
            yield
        except (BadData, FileNotFoundError) as error:
            self.unreadable[name] = str(error)

    def read(self, name: Path) -> np.ndarray | None:
        with self.noting_errors(name):
            data = self._model.read(self.root / name)
            return data @ _ROTATIONS[self._turn] if self._turn else data
        return None

    def each(self, description: str) -> Iterator[tuple[int, np.ndarray]]:
        """Yield each readable file's index in ``names``, and its content."""
        numbers, bar = range(len(self.names)), Console(stderr=True)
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


def _find_clouds(source: Path) -> tuple[Path, list[Path]]:
    if not source.exists():
        raise FileNotFoundError(f'There is no cloud or folder {source}.')
    root = source if source.is_dir() else source.parent
    paths = clouds.find_clouds(source) if source.is_dir() else [source]
    if not paths:
        raise FileNotFoundError(
            f'{source} holds no cloud ({", ".join(clouds.SUFFIXES)}).'
        )
    return root, [path.relative_to(root) for path in paths]
