"""Finding a dataset's splits, or holding images out for validation."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

from mmdicattn.io.folders import (
    Rule,
    Split,
    class_of,
    find_split,
    list_images,
    pattern_keys,
    shuffle_key,
    walk,
)
from mmdicattn.io.problems import abbreviate, raise_problems

from .pairing import find_rule

_SPLITS = dict(train='train(ing)?', val='val(id(ation)?)?', test='test(ing)?')
_LIKE_A_SPLIT = re.compile(
    rf'(?<![a-z])({"|".join(_SPLITS.values())})(set|data)?(?![a-z])', re.I
)
_VAL_SHARE = 0.2
_MAX_CLASS_FOLDERS = 100_000
Folders = tuple[Path, Path | None]  # Those of the images and of the masks.


def find_splits(
    images: Path,
    masks: Path | None,
    val: list[Path],
    lists: list[Path],
    rule: Rule | None,
) -> tuple[dict[str, Split], Rule]:
    """Return the splits that the user gave. There may be 'train' alone."""
    folders: dict[str, Folders] = dict(train=(images, masks))
    if val:
        folders['val'] = val[0], val[-1] if masks else None
    elif lists:
        folders['val'] = images, masks
    else:
        folders = _split_folders(images, masks) or folders
    first, its_masks = folders['train']
    rule = rule or (find_rule(first, its_masks) if its_masks else Rule())
    if rule.patterns and masks == images and len(folders) == 1:
        # In images/train and masks/train, the splits lie one folder down.
        tops, _, rests = zip(
            *(x.partition('/') for x in rule.patterns), strict=True
        )
        if all(rests) and '*' not in ''.join(tops):
            inner = (images / top for top in tops)
            return find_splits(
                next(inner), next(inner), [], [], Rule(patterns=rests)
            )
    if rule.patterns and not (val or lists):
        # A contest keeps the masks of its validation or test set to itself.
        for name, (_, own) in list(folders.items())[1:]:
            if own and not pattern_keys(walk(own), rule.patterns[1]):
                print(f'{own} has no masks, and is left out.')
                del folders[name]
    listings = dict(zip(folders, lists, strict=False))
    splits, problems = {}, []
    for name, pair in folders.items():
        splits[name], more = find_split(*pair, listings.get(name), rule)
        problems += more
    if lists and (both := {*splits['train'].names} & {*splits['val'].names}):
        problems.append(
            f'Both lists name {abbreviate(sorted(both))}. Keep each in one.'
        )
    raise_problems(problems)
    return splits, rule


def folder_classes(splits: Mapping[str, Split]) -> list[str]:
    """Return a classifier's classes: the folders of the training images."""
    known = set(map(class_of, splits['train'].names)) - {None}
    raise_problems(
        [
            f'{split.images / name} is in no class folder that training has. '
            + (
                'Is its folder spelled otherwise there?'
                if class_of(name)
                else 'Move it to one. For a segmenter, give the masks too.'
            )
            for split in splits.values()
            for name in split.names
            if class_of(name) not in known
        ]
    )
    if not 2 <= len(known) <= _MAX_CLASS_FOLDERS:
        raise ValueError(
            f'A classifier needs 2 to {_MAX_CLASS_FOLDERS:,} class folders, '
            f'and {splits["train"].images} has {len(known):,}.'
        )
    return sorted(map(str, known))


def group_images(
    names: list[str], pattern: str | None
) -> dict[str, list[str]]:
    """Group the images that must stay in one split."""
    groups = defaultdict(list)
    for name in names:
        key = name if pattern is None else _group_key(name, pattern)
        groups[key].append(name)
    return groups


def hold_out(
    groups: dict[str, list[str]],
    copies: Iterable[list[str]],
    labels: Mapping[str, Set[Any]],
    pattern: str | None,
) -> dict[str, list[str]]:
    """Split the training images. Groups stay whole, and so do copies."""
    joined = _join_copies(groups, copies)
    val = _pick_val(joined, labels)
    # One blank frame may join most of the videos.
    if len(joined) < len(groups) and not 0 < len(val) <= len(labels) / 2:
        val = _pick_val(groups, labels)
        print('Too few images differ, so the splits may share copies.')
    if not val:
        raise ValueError(
            f'None of the {len(groups)} images or groups can be held out, as '
            'training would lose a class. Add more, or give --val or --lists.'
        )
    if pattern is None:
        print(
            'A fifth of the images is held out for validation. If they are '
            'frames of videos, that flatters the score: keep each video '
            'together with --group-by.'
        )
    else:
        print(f'Whole groups, of {len(groups)}, are held out for validation.')
    return dict(train=sorted(labels.keys() - val), val=sorted(val))


def _join_copies(
    groups: Mapping[str, list[str]], copies: Iterable[list[str]]
) -> dict[str, list[str]]:
    """Join the groups that hold copies of one image."""
    joined = {key: list(names) for key, names in groups.items()}
    key_of = {name: key for key in groups for name in groups[key]}
    for names in copies:
        first, *others = dict.fromkeys(key_of[name] for name in names)
        for key in others:
            key_of.update(dict.fromkeys(joined[key], first))
            joined[first] += joined.pop(key)
    return joined


def _pick_val(
    groups: dict[str, list[str]], labels: Mapping[str, Set[Any]]
) -> set[str]:
    """Pick about a fifth, but never the last training group of a class."""
    classes = {
        key: {label for name in names for label in labels[name]}
        for key, names in groups.items()
    }
    in_training = Counter(x for found in classes.values() for x in found)
    target = max(_VAL_SHARE * sum(map(len, groups.values())), 1)
    val: set[str] = set()
    val_classes: set[Any] = set()

    def move_to_val(key: str, max_size: float) -> None:
        is_spare = all(in_training[label] > 1 for label in classes[key])
        has_room = len(val) + len(groups[key]) <= max_size
        if is_spare and has_room and val.isdisjoint(groups[key]):
            val.update(groups[key])
            val_classes.update(classes[key])
            in_training.subtract(classes[key])

    order = sorted(groups, key=shuffle_key)
    for key in order:  # First cover every class.
        if classes[key] - val_classes:
            move_to_val(key, max(1.5 * target, len(in_training)))
    for key in order:  # Then fill up to the target.
        if len(val) < target:
            move_to_val(key, 1.5 * target)
    for key in sorted(order, key=lambda key: len(groups[key])):
        if not val:  # Every group was too large, so take the smallest.
            move_to_val(key, float('inf'))
    return val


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


def _split_folders(images: Path, masks: Path | None) -> dict[str, Folders]:
    """Return the subfolders that are named after splits, if there are such."""
    paths = (name.partition('/') for name in list_images(images, masks))
    tops = {top + slash for top, slash, _ in paths}
    named = {
        split: top
        for split, pattern in _SPLITS.items()
        for top in sorted(tops)
        if re.fullmatch(f'{pattern}/', top, re.I)
    }
    if 'train' not in named or not (len(named) > 1 or len(tops) == 1):
        has_train = any('train' in top.lower() for top in tops)
        are_splits = all(_LIKE_A_SPLIT.search(x) and '/' in x for x in tops)
        # Training_Input and Training_GroundTruth are one split.
        is_one = masks == images and all('train' in x.lower() for x in tops)
        if has_train and len(tops) > 1 and are_splits and not is_one:
            raise ValueError(
                f'{abbreviate(sorted(tops))} in {images} look like splits. '
                'Give the training folder in its place, and the validation '
                'folder with --val.'
            )
        return {}  # 'train' may well be a class.
    if strays := sorted(tops - set(named.values())):
        raise ValueError(
            f'{images} has folders for the splits, and '
            f'{abbreviate(strays)} beside them. Move that into one, or name '
            'the folders with --val.'
        )
    found = {
        split: (images / top, masks and masks / top)
        for split, top in named.items()
    }
    # A test set often comes without its masks.
    if masks and not (masks / named.get('test', '')).is_dir():
        found.pop('test', None)
    return found
