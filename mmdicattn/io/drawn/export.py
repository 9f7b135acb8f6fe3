"""Recognising an export of drawn labels, and listing its images."""

import re
from collections.abc import Iterable, Iterator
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
_FRACTION = rb'-?([01]?\.\d+|[01]|[\d.]+e-\d+)\b'
# By its suffix, the formats that a file may have, and how each begins.
_SIGNS = {
    '.geojson': dict(geojson=rb''),
    '.json': dict(
        labelme=rb'"(shapes|imagePath|imageData)"\s*:',
        coco=rb'(?s)"(images|annotations)"\s*:\s*\[\s*\{.*?"(file_name|image_id)"',
        geojson=rb'"Feature(Collection)?"',
    ),
    '.txt': dict(yolo=rb'\A\W*[\d.]+([ \t]+%b){4}' % _FRACTION),
    '.xml': dict(cvat=rb'<annotations[\s>]|DOCTYPE annotations'),
}
SUFFIXES = tuple(_SIGNS)
_HEAD_BYTES, _SAMPLE = 2**16, 32
_OTHER_COCO = 'captions_', 'image_info_', 'person_keypoints_'
_YOLO_LISTS = 'classes.txt', 'train.txt', 'val.txt', 'test.txt'


def format_of(path: Path) -> Any:
    """Return the module that reads a file of an export."""
    signs = _SIGNS[path.suffix.lower()]
    if not (name := next(iter(signs)) if len(signs) == 1 else _sniff(path)):
        raise BadData(f'{path} is not a file of COCO, labelme or GeoJSON.')
    return FORMATS[name]


def find_formats(labels: Path) -> dict[str, Path]:
    """Return a file of each format in a folder, from a sample of its files."""
    paths = [labels / x for x in sorted(_candidates(labels), key=shuffle_key)]
    samples = (
        [x for x in paths if _suffix(x) == end][:_SAMPLE] for end in SUFFIXES
    )
    return {
        name: x for sample in samples for x in sample if (name := _sniff(x))
    }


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
    if format in ('coco', 'cvat'):
        basenames = {Path(x).name for x in own}
        own.update(x for x in names if Path(x).name in basenames)
        own = {x for x in own if not Path(x).name.startswith(_OTHER_COCO)}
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
    names: Iterable[str] = [''] if labels.is_file() else walk(labels)
    names = (x for x in names if (x or labels.name).lower().endswith(SUFFIXES))
    return [x for x in names if (labels / x).is_file()]


def _suffix(path: Path) -> str:
    return path.suffix.lower()


@until_changed(2**16)
def _sniff(path: Path) -> str | None:
    with path.open('rb') as file:
        head = file.read(_HEAD_BYTES).replace(b'\0', b'')  # As in UTF-16.
    signs = _SIGNS[_suffix(path)].items()
    return next((name for name, sign in signs if re.search(sign, head)), None)
