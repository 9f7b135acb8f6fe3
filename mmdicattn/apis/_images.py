"""Finding and decoding the images in a user's folder."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from .._data.folders import SUFFIXES, is_picture, walk
from .._data.pictures import read_picture
from .._data.problems import BadData


def find_images(
    source: Path, skip: Callable[[Path], bool] = lambda path: False
) -> tuple[Path, list[Path]]:
    """Return a folder, and the images' paths relative to it."""
    if not source.exists():
        raise FileNotFoundError(f'There is no image or folder {source}.')
    if source.is_file():
        return source.parent, [Path(source.name)]
    names = sorted(map(Path, filter(is_picture, walk(source))))
    if not (names := [name for name in names if not skip(source / name)]):
        raise FileNotFoundError(
            f'{source} holds no image ({", ".join(SUFFIXES)}).'
        )
    return source, names


def read_image(path: Path, bits: int | None) -> np.ndarray | None:
    try:
        return read_picture(path, bits).pixels
    except BadData:
        return None
