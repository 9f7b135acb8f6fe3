"""Recognising an export of drawn labels, and listing its images."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmdicattn.io.folders import is_image_file, list_images, shuffle_key, walk
from mmdicattn.io.problems import BadData, catch_bad_data, raise_problems
from mmdicattn.io.reader import open_image
from mmdicattn.validation import check_choice

from . import coco, cvat, geojson, labelme, yolo
from .files import Entry, Images, until_changed

# Each has TITLE, WINNER, read, classes, and entries or all_entries.
FORMATS: dict[str, Any] = dict(
    coco=coco, cvat=cvat, geojson=geojson, labelme=labelme, yolo=yolo
)
_NUMBER = rb'[-+.\deE]+'
# By its suffix, the formats that a file may have, and how each begins.
_SIGNS = {
    '.geojson': dict(geojson=rb''),
    '.json': dict(
        labelme=rb'"(shapes|imagePath|imageData)"\s*:',
        coco=rb'"(images|annotations|categories)"\s*:\s*\[',
        geojson=rb'"Feature(Collection)?"',
    ),
    '.txt': dict(yolo=rb'\A\W*\d+([ \t]+%b){4}' % _NUMBER),
    '.xml': dict(cvat=rb'<annotations[\s>]|DOCTYPE annotations'),
}
SUFFIXES = tuple(_SIGNS)
_HEAD_BYTES, _SAMPLE = 2**16, 32
_YOLO_LISTS = 'classes.txt', 'train.txt', 'val.txt', 'test.txt'


def format_of(path: Path) -> Any:
    """Return the module that reads a file of an export."""
    signs = _SIGNS[path.suffix.lower()]
    if not (name := next(iter(signs)) if len(signs) == 1 else _sniff(path)):
        raise BadData(f'{path} is not a file of COCO, labelme or GeoJSON.')
    return FORMATS[name]


def find_format(labels: Path) -> str | None:
    """Name the format of a file, or of the labels in a folder."""
    names = sorted(_candidates(labels), key=shuffle_key)
    found = {
        _sniff(labels / name): labels / name
        for suffix in SUFFIXES
        for name in [x for x in names if _suffix(labels / x) == suffix][
            :_SAMPLE
        ]
    }
    found.pop(None, None)
    if len(found) > 1:
        raise BadData(
            f'{labels} has labels in several formats, such as '
            f'{" and ".join(map(str, found.values()))}. Give the file or the '
            'folder of one, after the images.'
        )
    return next(iter(found), None)


def list_entries(images: Path, labels: Path, format: str) -> list[Entry]:
    """Return the labelled images. Either all have a subset, or none."""
    check_choice('format', format, FORMATS)
    by_image: dict[str, Entry] = {}
    problems = list[str]()
    for entry in _entries(
        Images(images, list_images(images)), labels, format, problems
    ):
        if (other := by_image.setdefault(entry.image, entry)) is not entry:
            problems.append(
                f'{images / entry.image} has labels twice, in {other.labels} '
                f'and in {entry.labels}. Keep one, or give one file after the '
                'images.'
            )
    raise_problems(problems)
    entries = sorted(by_image.values())
    _require_outlines(images, labels, entries)
    subsets = {entry.subset for entry in entries}
    if 'train' not in subsets or len(subsets) == 1:
        return [entry._replace(subset=None) for entry in entries]
    if stray := next((x for x in entries if x.subset is None), None):
        raise BadData(
            f'{images} has splits, and {stray.image} is in none. Move it into '
            'one, or give the folder of a single split.'
        )
    return entries


def pairs_of(
    entries: list[Entry], labels: Path, subset: str | None
) -> dict[str, str]:
    """Return each image's file of labels, as a path below ``labels``."""
    chosen = (x for x in entries if subset in (None, x.subset))
    start = len(str(labels / '_')) - 1
    return {x.image: str(x.labels)[start:] for x in chosen}


def _entries(
    images: Images, labels: Path, format: str, problems: list[str]
) -> Iterator[Entry]:
    reader, names = FORMATS[format], _files_of(labels, format)
    if not names:
        raise BadData(f'{labels} holds no labels of {reader.TITLE}.')
    if hasattr(reader, 'all_entries'):
        yield from reader.all_entries(labels, names, images)
        return
    for name in names:
        with catch_bad_data(problems.append):
            yield from reader.entries(labels / name, name, images)


def _files_of(labels: Path, format: str) -> list[str]:
    """List its files, and with them the damaged ones that lie among those."""
    names = [
        x for x in _candidates(labels) if format in _SIGNS[_suffix(labels / x)]
    ]
    own = {name for name in names if _sniff(labels / name) == format}
    if format == 'coco':  # COCO's own download has captions and keypoints too.
        return sorted([x for x in own if 'instances' in Path(x).name] or own)
    if format in ('labelme', 'yolo'):
        stems = {Path(x).stem for x in walk(labels) if is_image_file(x)}
        folders = {Path(x).parent for x in own}
        own.update(
            x
            for x in names
            if Path(x).parent in folders
            and (Path(x).stem in stems or not stems)
            and Path(x).name not in _YOLO_LISTS
        )
    return sorted(own)


def _require_outlines(
    images: Path, labels: Path, entries: list[Entry]
) -> None:
    box = None
    for entry in entries:
        try:
            header = open_image(images / entry.image).header
            figures = (
                format_of(entry.labels)
                .read(entry.labels, header, 'none')
                .figures
            )
        except BadData:  # It is reported with all the others.
            return
        if not all(figure.is_box for figure in figures):
            return
        box = box or (figures and f'{figures[0].where} in {entry.labels}')
    if box:
        raise BadData(
            f'The labels are boxes alone, such as {box}, and a segmenter '
            'needs outlines. Export the polygons or masks, if there are any.'
        )
    raise BadData(f'No shape of {labels} lies on an image of {images}.')


def _candidates(labels: Path) -> list[str]:
    names = [''] if labels.is_file() else walk(labels)
    return [x for x in names if (x or labels.name).lower().endswith(SUFFIXES)]


def _suffix(path: Path) -> str:
    return path.suffix.lower()


@until_changed(2**16)
def _sniff(path: Path) -> str | None:
    with path.open('rb') as file:
        head = file.read(_HEAD_BYTES).replace(b'\0', b'')  # As in UTF-16.
    signs = _SIGNS[_suffix(path)].items()
    return next((name for name, sign in signs if re.search(sign, head)), None)
