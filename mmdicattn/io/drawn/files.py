"""Reading the files of an export, and finding the images that they name."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import lru_cache, wraps
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from mmdicattn.io.folders import SPLITS, canonical, is_image_file
from mmdicattn.io.problems import BadData, LimitExceeded, abbreviate

T = TypeVar('T')
MAX_BYTES = 2**29
_SUBSETS = {
    name: re.compile(rf'(?<![a-z]){pattern}(set|data)?(?![a-z])', re.I)
    for name, pattern in SPLITS.items()
}


class Entry(NamedTuple):
    """An image that an export has labelled."""

    image: str  # Below the images' folder.
    labels: Path
    subset: str | None  # 'train', 'val' or 'test', if the export says so.


def until_changed(
    count: int,
) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Keep so many results of a function of a path, while the file stays."""

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        cached = lru_cache(count)(lambda _, *args: function(*args))

        @wraps(function)
        def call(path: Path, *args: Any) -> T:
            status = path.stat()
            return cached(
                (status.st_ctime_ns, status.st_size, status.st_ino),
                path,
                *args,
            )

        return call

    return decorate


def check_size(path: Path, limit: int = MAX_BYTES) -> None:
    if (size := path.stat().st_size) > limit:
        raise LimitExceeded(
            f'{path} has {size / 2**20:,.0f} MiB, past the limit of '
            f'{limit // 2**20}. Export the labels in parts.'
        )


def read_json(path: Path) -> Any:
    check_size(path)
    try:
        return json.loads(path.read_bytes())
    except RecursionError:
        raise LimitExceeded(
            f'{path} is nested too deeply to be labels.'
        ) from None
    except ValueError as error:
        raise BadData(
            f'{path} is not valid JSON: {error}. Export it again.'
        ) from None


def subset_in(*texts: str) -> str | None:
    """Return the split that the first such text is named after."""
    for text in texts:
        found = [name for name, x in _SUBSETS.items() if x.search(text)]
        if len(found) == 1:
            return found[0]
    return None


def subset_of_folder(name: str) -> str | None:
    return subset_in(*name.split('/')[:-1])


class ByName(Generic[T]):
    """Finds a value by a path that may begin elsewhere, or lack its suffix."""

    def __init__(self, items: Iterable[tuple[str, T]]) -> None:
        self._by_stem: dict[Any, list[Any]] = defaultdict(list)
        for name, value in items:
            parts = _parts(name)
            for key in {
                (parts[1],),
                tuple(parts[1:3]),
            }:  # Also with its folder.
                self._by_stem[key].append((parts, value))

    def closest(self, name: str) -> list[T]:
        """Return those that share most of its folders, and then its suffix."""
        suffix, *parts = _parts(name)
        alike = self._by_stem.get(tuple(parts[:2])) or self._by_stem.get(
            (parts[0],), []
        )
        scored = [
            (
                (len(os.path.commonprefix([parts, own])), suffix == ending),
                value,
            )
            for (ending, *own), value in alike
        ]
        best = max((score for score, _ in scored), default=None)
        return [value for score, value in scored if score == best]


class Images(ByName[str]):
    """The images below a folder."""

    def __init__(self, root: Path, names: list[str]) -> None:
        self.root, self.names = root, names
        self._folders = {folder for x in names for folder in _parts(x)[2:3]}
        super().__init__((f'{root.absolute()}/{x}', x) for x in names)

    def closest(self, name: str) -> list[str]:
        """A namesake is not the image, if the named folder has others."""
        found, folder = super().closest(name), _parts(name)[2:3]
        if not self._folders.intersection(folder):
            return found
        return [x for x in found if _parts(x)[2:3] == folder]

    def named(self, name: str, labels: Path, subset: str | None = None) -> str:
        """Return the one image that a file of labels means by this name."""
        found = self.closest(name)
        if found[1:]:
            beside = os.path.abspath(labels.parent / name.replace('\\', '/'))
            found = (
                [x for x in found if os.path.abspath(self.root / x) == beside]
                or [
                    x
                    for x in found
                    if subset and subset_of_folder(x) == subset
                ]
                or found
            )
        if not found:
            raise BadData(
                f'{labels} has labels for {name}, which is not in '
                f'{self.root}. Add the image, or remove its labels.'
            )
        if found[1:]:
            raise BadData(
                f'{labels} has labels for {name}, which could be any of '
                f'{abbreviate(found)} in {self.root}. Give the folder of the '
                'right one.'
            )
        return found[0]


def listed_entry(entries: ByName[T], image: Path, labels: Path) -> T:
    """Return what a file of many images' labels has for one of them."""
    found = entries.closest(str(image.absolute()))
    if len(found) != 1:
        raise BadData(
            f'{labels} lists {image} {len(found)} times, and must once.'
        )
    return found[0]


def _parts(name: str) -> list[str]:
    """Return the suffix, the stem, and the folders from the innermost."""
    *folders, file = canonical(name).replace('\\', '/').split('/')
    stem, suffix = (
        os.path.splitext(file) if is_image_file(file) else (file, '')
    )
    return [suffix.lower(), stem.removesuffix('.ome'), *reversed(folders)]
