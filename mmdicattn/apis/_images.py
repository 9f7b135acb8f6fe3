"""Finding and decoding the images in a user's folder."""

from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np

_SUFFIXES = ('.bmp', '.jpeg', '.jpg', '.png', '.tif', '.tiff', '.webp')


def find_images(
    source: Path, skip: Callable[[Path], bool] = lambda path: False
) -> tuple[Path, list[Path]]:
    """Return a folder, and the images' paths relative to it."""
    if not source.exists():
        raise FileNotFoundError(f'There is no image or folder {source}.')
    if source.is_file():
        return source.parent, [Path(source.name)]
    names = [
        name
        for name in sorted(p.relative_to(source) for p in source.rglob('*'))
        if name.suffix.lower() in _SUFFIXES
        and not any(part.startswith('.') for part in name.parts)
        and not skip(source / name)
    ]
    if not names:
        raise FileNotFoundError(
            f'{source} holds no image ({", ".join(_SUFFIXES)}).'
        )
    return source, names


def read_image(path: Path) -> np.ndarray | None:
    """Decode as the hosts' LoadImageFromFile does."""
    try:
        return cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
    except (OSError, cv2.error):
        return None


def refuse_unreadable(paths: list[Path]) -> None:
    """Call it once the other images are done."""
    if paths:
        listed = ', '.join(map(str, paths))
        raise ValueError(f'These files are not readable images: {listed}')
