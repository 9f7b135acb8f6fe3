"""Listing the images of a split, and pairing them with their masks."""

import hashlib
import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from .problems import BadData, abbreviate
from .text import read_lines

SUFFIXES = (
    *('.bmp', '.gif', '.jfif', '.jpeg', '.jpg', '.pgm'),
    *('.png', '.ppm', '.tif', '.tiff', '.webp'),
)
_SYSTEM_FILES = {'__macosx', '@eadir', 'desktop.ini', 'thumbs.db'}


class Split(NamedTuple):
    """The files of a training, validation or test set."""

    images: Path
    masks: Path | None
    names: list[str]  # The images' paths, relative to their folder.
    mask_names: dict[str, str]  # The mask of each image that has exactly one.
    listing: Path | None  # The text file that selects the images.


def find_split(
    images: Path, masks: Path | None, listing: Path | None, tags: Sequence[str]
) -> tuple[Split, list[str]]:
    """Return a split's files, and the problems with them.

    ``tags`` end the names of the images and of the masks, as '_mask' does.
    """
    names, problems = list_images(images, masks), list[str]()
    if listing:
        names, problems = select_listed(images, names, listing, tags[0])
    pairs, unpaired = _pair(images, names, masks, tags) if masks else ({}, [])
    return Split(images, masks, names, pairs, listing), problems + unpaired


def walk(root: Path, exclude: Path | None = None) -> Iterator[str]:
    """Yield relative paths, except of hidden files and under ``exclude``."""
    excluded = {os.path.realpath(exclude)} if exclude else set()
    excluded.discard(os.path.realpath(root))
    for parent, folders, names in os.walk(root, followlinks=True):
        real = os.path.realpath(parent)
        above = map(os.path.realpath, Path(parent).parents)
        if real in excluded or (os.path.islink(parent) and real in above):
            folders.clear()
            continue
        folders[:] = filter(_is_visible, folders)
        prefix = Path(parent).relative_to(root).as_posix() + '/'
        for name in filter(_is_visible, names):
            yield prefix.removeprefix('./') + name


def is_image_file(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def list_images(root: Path, exclude: Path | None = None) -> list[str]:
    if not root.is_dir():
        raise BadData(f'There is no folder {root}.')
    if not (names := sorted(filter(is_image_file, walk(root, exclude)))):
        raise BadData(f'{root} holds no image ({", ".join(SUFFIXES)}).')
    return names


def canonical(name: str) -> str:
    """Normalise accents, which macOS stores as two characters."""
    return unicodedata.normalize('NFC', name)


def pairing_key(name: str, tag: str = '') -> str:
    """Return the part of a name that an image and its mask share."""
    stem = canonical(name.rpartition('.')[0])
    return stem.removesuffix(canonical(tag))


def shuffle_key(name: str | Path) -> bytes:
    """Sorting by this key shuffles names alike on every machine."""
    return hashlib.sha256(os.fsencode(name)).digest()


def _pair(
    images: Path, names: Sequence[str], masks: Path, tags: Sequence[str]
) -> tuple[dict[str, str], list[str]]:
    mask_names = _group_by_key(list_images(masks, images), tags[1])
    pairs, problems = {}, []
    for key, alike in _group_by_key(names, tags[0]).items():
        image, found = images / alike[0], mask_names.get(key, [])
        if not found:
            wanted = masks / f'{key}{tags[1]}'
            problems.append(
                f'{image} has no mask {wanted}.*. Add the mask, or move the '
                'image away.'
            )
        elif found[1:]:
            problems.append(
                f'{image} has several masks in {masks}: {abbreviate(found)}. '
                'Keep one.'
            )
        elif alike[1:]:
            problems.append(
                f'{masks / found[0]} is the mask of several images in '
                f'{images}: {abbreviate(alike)}. Keep one, or rename them.'
            )
        else:
            pairs[alike[0]] = found[0]
    return pairs, problems


def class_of(name: str) -> str | None:
    folder, slash, _ = name.partition('/')
    return canonical(folder) if slash else None


def select_listed(
    root: Path, names: Sequence[str], listing: Path, tag: str = ''
) -> tuple[list[str], list[str]]:
    """Return the images that a text file lists, and the problems."""
    known = {**_group_by_key(names, tag), **_group_by_key(names, '')}
    known.update({canonical(name).strip(): [name] for name in names})
    chosen, problems = set(), []
    for number, line in read_lines(listing):
        line = line.strip()
        cleaned = line.rstrip(',;').strip('"').replace('\\', '/')
        spellings = map(canonical, [line, cleaned.removeprefix('./')])
        if found := next((known[x] for x in spellings if x in known), None):
            chosen.update(found)
        elif cleaned and not line.startswith('#'):
            problems.append(
                f'Line {number} of {listing}, {line!r}, names no image in '
                f'{root}. Correct or remove it.'
            )
    if not (chosen or problems):
        problems.append(f'{listing} is empty. List one image on each line.')
    return sorted(chosen), problems


def _group_by_key(names: Iterable[str], tag: str) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in names:
        found[pairing_key(name, tag)].append(name)
    return found


def _is_visible(name: str) -> bool:
    return not name.startswith('.') and name.lower() not in _SYSTEM_FILES
