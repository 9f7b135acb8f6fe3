"""Listing the images of a split, and pairing them with their masks."""

import hashlib
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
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


class Rule(NamedTuple):
    """How an image's path and its mask's differ. See ``SegFolder``."""

    tags: Sequence[str] = ('', '')
    patterns: Sequence[str] | None = None


def find_split(
    images: Path, masks: Path | None, listing: Path | None, rule: Rule
) -> tuple[Split, list[str]]:
    """Return a split's files, and the problems with them."""
    names, problems = list_images(images, masks), list[str]()
    keys = None
    if masks:
        keys, mask_keys = _keys(images, masks, names, rule)
        names = list(keys)
    if listing:
        names, problems = select_listed(images, names, listing, keys)
    split = Split(images, masks, names, {}, listing)
    if masks and keys:
        problems += _pair(split, masks, keys, mask_keys, rule)
    return split, problems


def pattern_keys(names: Iterable[str], pattern: str) -> dict[str, str]:
    """Return what the stars stand for, in each path that matches.

    A star stands for any text. The extension, in any case, is no part of it.
    """
    stem, dot, kind = canonical(pattern).rpartition('.')
    if not (dot and '*' in stem):
        raise ValueError(
            'A pattern needs a star and an extension, such as *_mask.png or '
            f'*.*, got {pattern!r}.'
        )
    text = '(.+)'.join(map(re.escape, stem.split('*')))
    ending = '[^./]+' if kind == '*' else f'(?i:{re.escape(kind)})'
    regex = re.compile(rf'{text}\.{ending}', re.S)
    matches = ((name, regex.fullmatch(canonical(name))) for name in names)
    return {name: '*'.join(x.groups()) for name, x in matches if x}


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


def _keys(
    images: Path, masks: Path, names: Sequence[str], rule: Rule
) -> tuple[dict[str, str], dict[str, str]]:
    """Give each image and each mask the key that a pair shares."""
    mask_names = list_images(masks, images)
    if rule.patterns is None:
        return (
            {name: pairing_key(name, rule.tags[0]) for name in names},
            {name: pairing_key(name, rule.tags[1]) for name in mask_names},
        )
    keys, mask_keys = map(pattern_keys, (names, mask_names), rule.patterns)
    if images.resolve() == masks.resolve():
        keys = {name: keys[name] for name in keys if name not in mask_keys}
    if not (keys and mask_keys):
        folder, index = (masks, 1) if keys else (images, 0)
        raise BadData(f'No file in {folder} matches {rule.patterns[index]}.')
    return keys, mask_keys


def _pair(
    split: Split,
    masks: Path,
    keys: Mapping[str, str],
    mask_keys: Mapping[str, str],
    rule: Rule,
) -> list[str]:
    """Fill ``split.mask_names``, and return the problems."""
    images, problems = split.images, []
    mask_names = _group(mask_keys, mask_keys.__getitem__)
    for key, alike in _group(split.names, keys.__getitem__).items():
        image, found = images / alike[0], mask_names.get(key, [])
        if not found:
            wanted = f'{key}{rule.tags[1]}.*'
            if rule.patterns:
                wanted = rule.patterns[1]
                for text in key.split('*'):
                    wanted = wanted.replace('*', text, 1)
            problems.append(
                f'{image} has no mask {masks / wanted}. Add the mask, move '
                'the image away, or pick the images with --lists.'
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
            split.mask_names[alike[0]] = found[0]
    return problems


def class_of(name: str) -> str | None:
    folder, slash, _ = name.partition('/')
    return canonical(folder) if slash else None


def select_listed(
    root: Path,
    names: Sequence[str],
    listing: Path,
    keys: Mapping[str, str] | None = None,
) -> tuple[list[str], list[str]]:
    """Return the images that a text file lists, and the problems.

    A line is a path, or the key that the image shares with its mask.
    """
    known = _group(keys, keys.__getitem__) if keys else {}
    known |= _group(names, pairing_key)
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


def _group(
    names: Iterable[str], key: Callable[[str], str]
) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in names:
        found[key(name)].append(name)
    return found


def _is_visible(name: str) -> bool:
    return not name.startswith('.') and name.lower() not in _SYSTEM_FILES
