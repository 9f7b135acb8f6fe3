"""Choosing validation images that say something about unseen ones."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import Any

from scipy.cluster.hierarchy import DisjointSet

from mmdicattn.io.copies import (
    NEAR,
    Fingerprint,
    exact_copies,
    near_copies,
    neighbouring_frames,
)
from mmdicattn.io.folders import shuffle_key

_VAL_SHARE = 0.2
_MAX_RUN = 0.25  # The share of the images that one run of frames may have.
# Roboflow names each augmented copy after its original.
_ORIGINAL = re.compile(r'.*(?=\.rf\.[0-9a-f]{32})')
Labels = Mapping[str, Mapping[Any, int]]  # Each image's pixels, by class.


def group_images(names: list[str], pattern: str | None) -> list[list[str]]:
    """Group the images by ``--group-by``, or else by their original."""
    groups = defaultdict(list)
    for name in names:
        if pattern is not None:
            groups[_group_key(name, pattern)].append(name)
        else:
            match = _ORIGINAL.match(name)
            groups[match[0] if match else name].append(name)
    return [*groups.values()]


def hold_out(
    groups: list[list[str]],
    prints: Mapping[str, Fingerprint],
    labels: Labels,
    find_frames: bool,
) -> list[str]:
    """Return about a fifth of the images, in whole groups.

    Copies join their original's group, and with ``find_frames``, so do runs
    of neighbouring frames.
    """
    names = sorted(prints, key=_natural_order)
    ordered = [prints[name] for name in names]
    # Where all images are alike, only identical ones can be called copies.
    for by_likeness in True, False:
        joined = DisjointSet(names)
        for group in groups:
            for pair in pairwise(group):
                joined.merge(*pair)
        copies = [*exact_copies(ordered)]
        copies += near_copies(ordered, NEAR) if by_likeness else ()
        for first, second in copies:
            joined.merge(names[first], names[second])
        if by_likeness and find_frames:
            _join_runs(joined, _frame_pairs(names, ordered))
        val = _pick_val([sorted(x) for x in joined.subsets()], labels)
        if 0 < len(val) <= len(names) / 2 or (val and not by_likeness):
            return sorted(val)
    raise ValueError(
        f'None of the {joined.n_subsets} images or groups can be held out, as '
        'training would lose most of a class. Add more, or give --val or '
        '--lists.'
    )


def _frame_pairs(
    names: list[str], prints: Sequence[Fingerprint]
) -> Iterator[tuple[str, str]]:
    for index in neighbouring_frames(prints):
        first, second = names[index : index + 2]
        if first.rpartition('/')[0] == second.rpartition('/')[0]:
            yield first, second


def _join_runs(joined: DisjointSet, pairs: Iterable[tuple[str, str]]) -> None:
    """The surest pairs come first, so a long video is cut where it jumps."""
    for pair in pairs:
        if sum(map(joined.subset_size, pair)) <= _MAX_RUN * len(joined):
            joined.merge(*pair)


def _pick_val(groups: list[list[str]], labels: Labels) -> set[str]:
    """Pick about a fifth, but leave training half of each class's pixels."""
    order = sorted(groups, key=lambda group: shuffle_key(group[0]))
    pixels = [_total(labels[name] for name in group) for group in order]
    spare = {key: count / 2 for key, count in _total(pixels).items()}
    target = max(_VAL_SHARE * len(labels), 1)
    val: set[str] = set()
    val_classes: set[Any] = set()

    def move_to_val(index: int, max_size: float) -> None:
        group, own = order[index], pixels[index]
        is_spare = all(own[key] <= spare[key] for key in own)
        has_room = len(val) + len(group) <= max_size
        if own and is_spare and has_room and group[0] not in val:
            val.update(group)
            val_classes.update(own)
            spare.update({key: spare[key] - own[key] for key in own})

    # A classifier needs an image of each class, however many that takes.
    is_single = all(len(found) == 1 for found in labels.values())
    for index, own in enumerate(pixels):  # First cover every class.
        if own.keys() - val_classes:
            move_to_val(index, max(1.25 * target, is_single * len(spare)))
    for index in range(len(order)):  # Then fill up to the target.
        if len(val) < target:
            move_to_val(index, 1.5 * target)
    for index in sorted(range(len(order)), key=lambda x: len(order[x])):
        if not val:  # Every group was too large, so take the smallest.
            move_to_val(index, float('inf'))
    return val


def _total(counts: Iterable[Mapping[Any, int]]) -> Counter[Any]:
    total = Counter[Any]()
    for count in counts:
        total.update(count)
    return total


def _natural_order(name: str) -> list[Any]:
    """Put frame9 before frame10."""
    parts = re.split(r'(\d+)', name)
    return [int(x) if i % 2 else x for i, x in enumerate(parts)]


def _group_key(name: str, pattern: str) -> str:
    folder, _, file = name.rpartition('/')
    if pattern == 'folder':
        return folder
    try:
        match = re.search(pattern, file)
    except re.error as error:
        raise ValueError(
            f'--group-by {pattern!r} is no regular expression: {error}.'
        ) from None
    if match is None:
        raise ValueError(f'--group-by {pattern!r} matches nothing in {file}.')
    return next((x for x in match.groups() if x is not None), match[0])
