"""Working out by which rule a set's images and masks belong together."""

import os
import re
import shlex
import sys
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from itertools import product
from pathlib import Path

from mmdicattn.io.drawn.export import find_formats
from mmdicattn.io.folders import (
    Rule,
    is_image_file,
    list_images,
    pairing_key,
    pattern_keys,
    shuffle_key,
    walk,
)
from mmdicattn.io.problems import BadData, abbreviate

from .label_files import LABEL_STUDIO, MASK_WORDS, Flatness, other_labels

Patterns = tuple[str, str]
_JPEGS = 'jpg', 'jpeg', 'jfif'
# CVAT and Pascal VOC keep the classes here, and instances beside them.
_VOC_CLASSES = 'SegmentationClass/'
_IN_IMAGES = re.compile(r'(|.*?/)images/', re.I)
_SAMPLE = 64  # The masks from which rules are drawn.


def find_rule(images: Path, masks: Path) -> Rule:
    """Return the rule, or raise one error that says why there is none."""
    image_names = list_images(images, masks)
    mask_names = sorted(filter(is_image_file, walk(masks, images)))
    is_one_folder = images.resolve() == masks.resolve()
    if not is_one_folder and (tags := _tags(image_names, mask_names)):
        return Rule(tags)
    rules = _rules(image_names, mask_names, images if is_one_folder else None)
    if len(rules) > 1:
        flags = ''.join(f'\n  --pairs {shlex.join(rule)}' for rule in rules)
        raise BadData(
            'The images have several masks each. Merge them if they are of '
            f'different classes, or pick one kind:{flags}'
        )
    if rules:
        _refuse_strays(images, image_names, mask_names, rules[0])
        return Rule(patterns=rules[0])
    if not masks.is_dir():
        raise BadData(f'There is no folder {masks}.')
    raise BadData(
        other_labels(masks, image_names)
        or f'No image in {images}, such as {image_names[0]}, has a name like '
        f'that of a mask in {masks}. '
        "Give the rule with --pairs, as in --pairs '*.jpg' '*_mask.png'."
    )


def drawn_format(images: Path, masks: Path) -> str | None:
    """Name the format of the drawn labels, unless there are masks too."""
    if not (found := find_formats(masks)):
        return None
    files = ' and '.join(map(str, found.values()))
    with suppress(BadData):
        find_rule(images, masks)
        print(
            f'There are masks, so drawn labels such as {files} are not read. '
            'To use those, move the masks away.',
            file=sys.stderr,
        )
        return None
    if len(found) > 1:
        raise BadData(
            f'{masks} has labels in several formats, such as {files}. Give '
            'the file or the folder of one, after the images.'
        )
    return next(iter(found))


def holds_masks(folder: Path) -> bool:
    """Whether a folder holds images with masks, and not folders of classes."""
    names = list_images(folder)
    if find_formats(folder) or _rules(names, names, folder):
        return True
    # These are no classes, although their files do not pair.
    named = [x for x in names if MASK_WORDS.search(x.rpartition('/')[0])]
    others = sorted({*names} - {*named})
    image = Flatness.of(folder / others[0]) if named and others else Flatness()
    if any(Flatness.of(folder / x).is_mask_beside(image) for x in named[:4]):
        return True
    sites = {x[1] for name in names if (x := _IN_IMAGES.match(name))}
    beside = (x for site in sites for x in (folder / site).iterdir())
    has_labels = any(MASK_WORDS.search(x.name) and x.is_dir() for x in beside)
    return has_labels or any(map(LABEL_STUDIO.search, names))


def _tags(images: Sequence[str], masks: Sequence[str]) -> Patterns | None:
    """Find endings such as '_mask', by which the most names pair up."""

    def count_pairs(tags: Patterns) -> int:
        keys = {pairing_key(name, tags[0]) for name in images}
        return len(keys & {pairing_key(name, tags[1]) for name in masks})

    endings = product(_shared_endings(images), _shared_endings(masks))
    best = max(endings, key=count_pairs)
    return best if count_pairs(best) else None


def _shared_endings(names: Sequence[str]) -> list[str]:
    shared = os.path.commonprefix([pairing_key(x)[::-1] for x in names])[::-1]
    shared = shared.rpartition('/')[2]
    starts = [x.start() for x in re.finditer(r'[-_. ]', shared)]
    return ['', *(shared[start:] for start in reversed(starts))]


def _rules(
    images: Sequence[str], masks: Sequence[str], folder: Path | None
) -> list[Patterns]:
    """Draw rules from a few masks, and keep those that pair the most.

    ``folder`` is given if it holds both, which must then be told apart.
    """
    flatness = (
        cache(lambda name: Flatness.of(folder / name)) if folder else None
    )
    by_core = defaultdict(list)
    for name in images:
        for core, _ in _cores(name):
            by_core[core].append(name)
    votes = Counter(
        rule
        for mask in sorted(masks, key=shuffle_key)[:_SAMPLE]
        for core, _ in _cores(mask)
        for image in by_core[core][:_SAMPLE]
        if (rule := _rule_between(image, mask, core, flatness))
    )
    counts: dict[Patterns, int] = {}
    for rule, _ in votes.most_common(_SAMPLE):
        keys, mask_keys = map(pattern_keys, (images, masks), rule)
        count = len({*keys.values()} & {*mask_keys.values()})
        if count <= 0.9 * max(counts.values(), default=0):
            continue
        some = sorted(mask_keys, key=shuffle_key)[:8]
        # Photos in a class named 'mask' have no flat regions.
        if not flatness or 2 * sum(flatness(x).is_flat for x in some) > len(
            some
        ):
            counts[rule] = count
    if (most := max(counts.values(), default=0)) < 2:
        return []

    def rank(rule: Patterns) -> tuple[int, bool, int]:
        """Take no mask for an image, and leave the most to the stars."""
        image = min(pattern_keys(images, rule[0]), default='')
        return (
            -counts[rule],
            bool(MASK_WORDS.search(image)),
            len(''.join(rule)),
        )

    ranked = sorted(counts, key=rank)
    rivals: dict[str, Patterns] = {}
    for rule in (x for x in ranked if counts[x] > 0.9 * most):
        rivals.setdefault(min(pattern_keys(masks, rule[1])), rule)
    classes = [x for x in rivals.values() if _VOC_CLASSES in x[1]]
    return classes or sorted(rivals.values())


def _cores(name: str) -> Iterator[tuple[str, str]]:
    """Yield the file's stem without its first word or its last few.

    Each comes with the pattern that gives the stem back. The folder comes
    first, as files such as img.png and label.png share only that.
    """
    folder, slash, stem = pairing_key(name).rpartition('/')
    if folder and not re.search(r'\d', stem):
        yield folder + slash, stem
    gaps = [match.start() for match in re.finditer(r'[-_. ]', stem)]
    for start, stop in product(
        [0, *(x + 1 for x in gaps[:1])], [len(stem), *gaps[-3:]]
    ):
        if start < stop:
            yield stem[start:stop], f'{stem[:start]}*{stem[stop:]}'


def _rule_between(
    image: str,
    mask: str,
    core: str,
    flatness: Callable[[str], Flatness] | None,
) -> Patterns | None:
    """Return the patterns of two files whose names share ``core``."""
    before, own, after = _compare_folders(image, mask)
    if sorted(map(len, own)) not in ([0, 0], [0, 1], [1, 1], [1, 2]):
        return None
    stems = [
        re.sub(
            r'\*(/\*)+',
            '*',
            '/'.join([*before, *parts, *after, dict(_cores(name))[core]]),
        )
        for name, parts in zip((image, mask), own, strict=True)
    ]
    kinds = [name.rpartition('.')[2].lower() for name in (image, mask)]
    if not flatness:
        return f'{stems[0]}.*', f'{stems[1]}.*'
    is_named = MASK_WORDS.search(stems[1])
    if MASK_WORDS.search(stems[0]) or (kinds[1] in _JPEGS and not is_named):
        return None
    if not (
        is_named
        or (kinds[0] in _JPEGS and not any(own))
        or (
            flatness(mask).is_flat
            and flatness(mask).is_mask_beside(flatness(image))
            and flatness(mask).shape == flatness(image).shape
        )
    ):
        return None
    if any(own):
        return f'{stems[0]}.*', f'{stems[1]}.*'
    # Beside its masks, an image may be told by its extension alone.
    return (
        f'{stems[0]}.{"*" if is_named else kinds[0]}',
        f'{stems[1]}.{kinds[1]}',
    )


def _compare_folders(
    image: str, mask: str
) -> tuple[list[str], list[list[str]], list[str]]:
    """Return each path's own folders, between stars for the shared ones."""
    own = [name.split('/')[:-1] for name in (image, mask)]
    before, after = list[str](), list[str]()
    for end, stars in (0, before), (-1, after):
        while all(own) and own[0][end] == own[1][end]:
            del own[0][end], own[1][end]
            stars.append('*')
    return before, own, after


def _refuse_strays(
    folder: Path, images: Sequence[str], masks: Sequence[str], rule: Patterns
) -> None:
    """A rule that was found, and not given, must leave no file out."""
    keys, mask_keys = map(pattern_keys, (images, masks), rule)
    paired = {*mask_keys.values()}
    # An image that merely lacks its mask gets a message of its own.
    taken = {x for x in keys if keys[x] in paired or not MASK_WORDS.search(x)}
    strays = sorted({*images, *masks} - taken - mask_keys.keys())
    if _VOC_CLASSES in rule[1]:
        strays = [name for name in strays if not MASK_WORDS.search(name)]
    if strays:
        raise BadData(
            f'Most files in {folder} pair by --pairs {shlex.join(rule)}, but '
            f'not {abbreviate(strays, 3)}. Rename those, or pass that flag to '
            "leave them out. If they are further masks, merge each image's."
        )
