"""Listing the images of a split, and pairing them with their masks."""

import hashlib
import json
import os
import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from .problems import BadData, abbreviate
from .text import read_lines

SUFFIXES = (
    *('.avif', '.bmp', '.gif', '.j2k', '.jfif', '.jp2', '.jpe', '.jpeg'),
    *('.jpg', '.mpo', '.pbm', '.pgm', '.png', '.pnm', '.ppm', '.tga'),
    *('.tif', '.tiff', '.webp'),
)
# These are listed as images too, so that they get an error and are not lost.
UNREADABLE = (
    *('.arw', '.cr2', '.cr3', '.czi', '.dcm', '.dng', '.exr', '.heic'),
    *('.heif', '.jxl', '.nd2', '.nef', '.nii', '.orf', '.pcx', '.psd'),
    *('.raf', '.rw2'),
)
VIDEOS = '.avi', '.m4v', '.mkv', '.mov', '.mp4', '.mpg', '.webm', '.wmv'
# Notes and georeferencing, of which nobody expects a prediction.
_SIDECARS = (
    *('.csv', '.jgw', '.json', '.md', '.ovr', '.pgw', '.prj', '.py'),
    *('.tfw', '.txt', '.wld', '.xml', '.yaml'),
)
SPLITS = dict(train='train(ing)?', val='val(id(ation)?)?', test='test(ing)?')
_SYSTEM_FILES = {'__macosx', '@eadir', 'desktop.ini', 'thumbs.db'}


class Split(NamedTuple):
    """The files of a training, validation or test set."""

    images: Path
    masks: Path | None
    names: list[str]  # The images' paths, relative to their folder.
    mask_names: dict[str, str]  # The mask of each image that has exactly one.
    listing: Path | None = None  # The text file that selects the images.
    exclusion: Path | None = None  # The one that names those to leave out.
    subset: str | None = None  # The part of an export of drawn labels.


class Rule(NamedTuple):
    """How an image's path and its mask's differ. See ``SegFolder``."""

    tags: Sequence[str] = ('', '')
    patterns: Sequence[str] | None = None
    format: str | None = None  # That of drawn labels, which pair themselves.


def find_split(
    images: Path,
    masks: Path | None,
    rule: Rule,
    listing: Path | None = None,
    exclusion: Path | None = None,
    *,
    pairs: Mapping[str, str] | None = None,
) -> tuple[Split, list[str]]:
    """Return a split's files, and the problems with them.

    ``pairs`` has each image's labels, if no rule is needed to find them.
    """
    names = list_images(images, masks) if pairs is None else sorted(pairs)
    keys, listed, problems = None, dict[str, str](), list[str]()
    if masks and pairs is None:
        keys, mask_keys = _keys(images, masks, names, rule)
        names = list(keys)
    if listing:
        listed, problems = _select_listed(images, names, listing, keys)
        names = sorted(listed)
    if exclusion:  # The split that lists these reports their problems.
        others = _select_listed(images, names, exclusion, keys)[0]
        names = [name for name in names if name not in others]
    split = Split(images, masks, names, {}, listing, exclusion)
    if pairs is not None:
        split.mask_names.update({name: pairs[name] for name in names})
    elif masks and keys:
        problems += _pair(split, masks, keys, mask_keys, rule)
    for name, mask in split.mask_names.items():
        if listed.get(name) and not f'/{listed[name]}'.endswith(f'/{mask}'):
            problems.append(
                f'{listing} gives {name} the mask {listed[name]}, but by its '
                f'name it has {mask}. Name each mask after its image.'
            )
    return split, problems


def list_text(names: Iterable[str]) -> str:
    """Write a split's list, whatever the characters of its names."""
    lines = (
        x if x.isprintable() and x == x.strip() else json.dumps(x)
        for x in names
    )
    return ''.join(f'{line}\n' for line in lines)


def other_files(root: Path) -> list[str]:
    """List the files that are neither images nor their sidecars."""
    known = *SUFFIXES, *UNREADABLE, *_SIDECARS
    return sorted(x for x in walk(root) if not x.lower().endswith(known))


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
    return name.lower().endswith(SUFFIXES + UNREADABLE)


def list_images(root: Path, exclude: Path | None = None) -> list[str]:
    if not root.is_dir():
        raise BadData(f'There is no folder {root}.')
    if not (names := sorted(filter(is_image_file, walk(root, exclude)))):
        raise BadData(f'{root} holds no image ({", ".join(SUFFIXES)}).')
    return names


def find_images(
    source: Path, skip: Callable[[Path], bool] = lambda path: False
) -> tuple[Path, list[Path]]:
    """Return a folder, and the images' paths relative to it."""
    if not source.exists():
        raise FileNotFoundError(f'There is no image or folder {source}.')
    if source.is_file():
        return source.parent, [Path(source.name)]
    names = sorted(map(Path, filter(is_image_file, walk(source))))
    if not (names := [name for name in names if not skip(source / name)]):
        videos = [x for x in walk(source) if x.lower().endswith(VIDEOS)]
        if videos:
            raise format_error(source / videos[0])
        raise FileNotFoundError(
            f'{source} holds no image ({", ".join(SUFFIXES)}).'
        )
    return source, names


def format_error(path: Path) -> BadData:
    if path.suffix.lower() in VIDEOS:
        return BadData(
            f'{path} is a video. Save its frames as images, and give their '
            f'folder: mkdir frames && ffmpeg -i {shlex.quote(str(path))} '
            'frames/%06d.png'
        )
    return BadData(
        f'{path} is in a format that cannot be read. Save it as a PNG, JPEG '
        'or TIFF, or move it away.'
    )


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
        if image.suffix.lower() in UNREADABLE:
            problems.append(str(format_error(image)))
        elif not found:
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


def _select_listed(
    root: Path,
    names: Sequence[str],
    listing: Path,
    keys: Mapping[str, str] | None,
) -> tuple[dict[str, str], list[str]]:
    """Return the listed images with any mask on their line, and the problems.

    A line has a path, or the key that the image shares with its mask.
    """
    known = _group(keys, keys.__getitem__) if keys else {}
    known |= _group(names, pairing_key)
    known.update({canonical(name).strip(): [name] for name in names})
    known.update({canonical(name): [name] for name in names})
    # A path may also start at any folder above the images.
    parts = root.absolute().as_posix().split('/')
    starts = [
        '',
        './',
        *('/'.join([*parts[i:], '']) for i in range(len(parts))),
    ]
    chosen, problems = {}, []
    for number, line in read_lines(listing):
        matches = (
            (known[name], mask)
            for path, mask in _readings(line.strip())
            for start in starts
            if (name := canonical(path).removeprefix(start)) in known
        )
        if match := next(matches, None):
            chosen.update(dict.fromkeys(*match))
        elif line.strip(',;" \t') and not line.strip().startswith('#'):
            problems.append(
                f'Line {number} of {listing}, {line.strip()!r}, names no '
                f'image in {root}. Correct or remove it.'
            )
    if not (chosen or problems):
        problems.append(f'{listing} is empty. List one image on each line.')
    return chosen, problems


def _readings(line: str) -> Iterator[tuple[str, str]]:
    """Yield the line as a path alone, and then as a path and a second cell."""
    yield line, ''
    with suppress(ValueError):
        yield str(json.loads(line)), ''
    line = line.rstrip(',;').replace('\\', '/')
    yield line.strip('"').removeprefix('./'), ''
    for gap in re.finditer(r'[\s,;]+', line):
        path, rest = (
            x.strip('"') for x in (line[: gap.start()], line[gap.end() :])
        )
        # A classifier's list has the class's number there.
        if is_image_file(rest) or rest.isdecimal() and is_image_file(path):
            yield path.removeprefix('./'), rest * is_image_file(rest)


def _group(
    names: Iterable[str], key: Callable[[str], str]
) -> dict[str, list[str]]:
    found = defaultdict(list)
    for name in names:
        found[key(name)].append(name)
    return found


def _is_visible(name: str) -> bool:
    return not name.startswith('.') and name.lower() not in _SYSTEM_FILES
