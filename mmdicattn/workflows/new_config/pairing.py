"""Working out by which rule a set's images and masks belong together."""

import os
import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path

from mmdicattn.io.folders import (
    Rule,
    is_image_file,
    list_images,
    pairing_key,
    pattern_keys,
    shuffle_key,
    walk,
)
from mmdicattn.io.masks import MaskFile
from mmdicattn.io.problems import BadData, abbreviate

Patterns = tuple[str, str]
_MASK_WORDS = re.compile(
    r'annot|segmentation|truth|'
    r'(?<![a-z])(masks?|label(s|\w*ids)?|segs?|gt(fine|coarse)?)(?![a-z])',
    re.I,
)
_JPEGS = 'jpg', 'jpeg', 'jfif'
_SAMPLE = 64  # The masks from which rules are drawn.
# The files in which other tools keep labels, and what they usually hold.
_OTHER_LABELS = {
    '.json': 'such as the polygons of labelme or COCO',
    '.xml': "such as CVAT's polygons",
    '.txt': "such as YOLO's polygons",
    '.mat': 'from MATLAB',
    '.npy': 'from NumPy',
}


def find_rule(images: Path, masks: Path) -> Rule:
    """Return the rule, or raise one error that says why there is none."""
    image_names = list_images(images, masks)
    mask_names = sorted(filter(is_image_file, walk(masks, images)))
    is_one_folder = images.resolve() == masks.resolve()
    if not is_one_folder and (tags := _tags(image_names, mask_names)):
        return Rule(tags)
    if len(rules := _rules(image_names, mask_names, is_one_folder)) > 1:
        flags = ''.join(f'\n  --pairs {shlex.join(rule)}' for rule in rules)
        raise BadData(
            f'The images have several masks each. Pick one kind:{flags}'
        )
    if rules:
        _refuse_strays(images, image_names, mask_names, rules[0])
        return Rule(patterns=rules[0])
    if not masks.is_dir():
        raise BadData(f'There is no folder {masks}.')
    _refuse_other_labels(masks, image_names, mask_names)
    raise BadData(
        f'No image in {images}, such as {image_names[0]}, has a name like '
        f'that of a mask in {masks}. '
        "Give the rule with --pairs, as in --pairs '*.jpg' '*_mask.png'."
    )


def holds_masks(folder: Path) -> bool:
    """Whether a folder holds images with masks, and not folders of classes."""
    names = list_images(folder)
    if not (rules := _rules(names, names, True)):
        if not any('/' in name for name in names):
            _refuse_other_labels(folder, names, names)
        # These are no classes, although their files do not pair.
        tops = {name.partition('/')[0].lower() for name in names}
        return 'images' in tops and any(map(_MASK_WORDS.search, tops))
    masks = pattern_keys(names, rules[0][1])
    with suppress(BadData):  # Photos in a class 'mask' have no flat regions.
        file = MaskFile(folder / min(masks))
        index = file.read(file.chunks()[0]).indices
        is_flat = (index[:, 1:] == index[:, :-1]).mean() > 0.7
        return is_flat and len(masks) >= len(names) / 8
    return False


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
    images: Sequence[str], masks: Sequence[str], is_one_folder: bool
) -> list[Patterns]:
    """Draw rules from a few masks, and keep those that pair the most."""
    by_core = defaultdict(list)
    for name in images:
        for core, _ in _cores(name):
            by_core[core].append(name)
    votes = Counter(
        rule
        for mask in sorted(masks, key=shuffle_key)[:_SAMPLE]
        for core, _ in _cores(mask)
        for image in by_core[core][:_SAMPLE]
        if (rule := _rule_between(image, mask, core, is_one_folder))
    )
    counts = {}
    for rule, _ in votes.most_common(_SAMPLE):
        keys = (
            pattern_keys(*x) for x in zip((images, masks), rule, strict=True)
        )
        image_keys, mask_keys = ({*found.values()} for found in keys)
        counts[rule] = len(image_keys & mask_keys)
    if (most := max(counts.values(), default=0)) < 2:
        return []

    def rank(rule: Patterns) -> tuple[int, bool, int]:
        """Take no mask for an image, and leave the most to the stars."""
        image = min(pattern_keys(images, rule[0]), default='')
        return (
            -counts[rule],
            bool(_MASK_WORDS.search(image)),
            len(''.join(rule)),
        )

    ranked = sorted(counts, key=rank)
    rivals: dict[str, Patterns] = {}
    for rule in (x for x in ranked if counts[x] > 0.9 * most):
        rivals.setdefault(min(pattern_keys(masks, rule[1])), rule)
    # CVAT and Pascal VOC keep the classes here, and instances beside them.
    classes = [x for x in rivals.values() if 'SegmentationClass/' in x[1]]
    return classes or sorted(rivals.values())


def _cores(name: str) -> Iterator[tuple[str, str]]:
    """Yield the file's stem without its first word or its last few.

    Each comes with the pattern that gives the stem back.
    """
    stem = pairing_key(name).rpartition('/')[2]
    gaps = [match.start() for match in re.finditer(r'[-_. ]', stem)]
    for start, stop in product(
        [0, *(x + 1 for x in gaps[:1])], [len(stem), *gaps[-3:]]
    ):
        if start < stop:
            yield stem[start:stop], f'{stem[:start]}*{stem[stop:]}'


def _rule_between(
    image: str, mask: str, core: str, is_one_folder: bool
) -> Patterns | None:
    """Return the patterns of two files whose names share ``core``."""
    folders = [name.split('/')[:-1] for name in (image, mask)]
    if len(folders[0]) != len(folders[1]):
        return None
    same = [a == b for a, b in zip(*folders, strict=True)]
    if same.count(False) > 1:
        return None
    stems = []
    for name, parts in zip((image, mask), folders, strict=True):
        own = [
            '*' if is_same else x
            for x, is_same in zip(parts, same, strict=True)
        ]
        stem = '/'.join([*own, dict(_cores(name))[core]])
        stems.append(re.sub(r'\*(/\*)+', '*', stem))
    kinds = [name.rpartition('.')[2].lower() for name in (image, mask)]
    if not is_one_folder:
        return f'{stems[0]}.*', f'{stems[1]}.*'
    if _MASK_WORDS.search(stems[0]) or kinds[1] in _JPEGS:
        return None
    is_named = _MASK_WORDS.search(stems[1])
    if not (is_named or (kinds[0] in _JPEGS and all(same))):
        return None
    if is_named and not all(same):
        return f'{stems[0]}.*', f'{stems[1]}.*'
    # Beside its masks, an image may be told by its extension alone.
    return (
        f'{stems[0]}.{"*" if is_named else kinds[0]}',
        f'{stems[1]}.{kinds[1]}',
    )


def _refuse_strays(
    folder: Path, images: Sequence[str], masks: Sequence[str], rule: Patterns
) -> None:
    """A rule that was found, and not given, must leave no image out."""
    taken = pattern_keys(images, rule[0]) | pattern_keys(masks, rule[1])
    others = (name for name in images if name not in taken)
    if strays := [name for name in others if not _MASK_WORDS.search(name)]:
        raise BadData(
            f'Most files in {folder} pair by --pairs {shlex.join(rule)}, but '
            f'not {abbreviate(strays, 3)}. Rename those, or pass that flag to '
            'leave them out.'
        )


def _refuse_other_labels(
    masks: Path, names: Sequence[str], mask_names: Sequence[str]
) -> None:
    if any(re.search(r'task-\d+-annotation-', x) for x in mask_names):
        raise BadData(
            f"{masks} holds Label Studio's brush masks: one for each class, "
            'named by the task and not by the image. Its JSON export tells '
            "each task's image. Merge the masks into one for each image, "
            'under the name of that image.'
        )
    stems = {pairing_key(name) for name in names}
    for name in sorted(walk(masks)):
        kind = _OTHER_LABELS.get(Path(name).suffix.lower())
        if kind and (pairing_key(name) in stems or not mask_names):
            raise BadData(
                f'The labels in {masks} are files like {name}, {kind}. '
                'Export or convert them to masks: one PNG for each image.'
            )
