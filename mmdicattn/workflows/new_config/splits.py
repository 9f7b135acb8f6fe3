"""Finding the splits that a dataset comes with."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdicattn.io.drawn.export import list_entries, pairs_of
from mmdicattn.io.folders import (
    SPLITS,
    Rule,
    Split,
    class_of,
    find_split,
    list_images,
    pattern_keys,
    walk,
)
from mmdicattn.io.problems import abbreviate, raise_problems

from .pairing import drawn_format, find_rule

_LIKE_A_SPLIT = re.compile(
    rf'(?<![a-z])({"|".join(SPLITS.values())})(set|data)?(?![a-z])', re.I
)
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
    if masks and not rule and (format := drawn_format(images, masks)):
        return _drawn_splits(folders, lists, rule := Rule(format=format)), rule
    if not (val or lists):
        folders = _split_folders(images, masks) or folders
    first, its_masks = folders['train']
    rule = rule or (find_rule(first, its_masks) if its_masks else Rule())
    is_apart = len(folders) == 1 or len({*val}) == 2
    if rule.patterns and its_masks == first and is_apart:
        # In images/train and masks/train, the splits lie one folder down.
        tops, _, rests = zip(
            *(x.partition('/') for x in rule.patterns), strict=True
        )
        if all(rests) and '*' not in ''.join(tops):
            inner = (first / top for top in tops)
            return find_splits(
                next(inner), next(inner), val, [], Rule(patterns=rests)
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
        splits[name], more = find_split(*pair, rule, listings.get(name))
        problems += more
    return _checked(splits, problems, lists), rule


def _drawn_splits(
    folders: dict[str, Folders], lists: list[Path], rule: Rule
) -> dict[str, Split]:
    """An export's own subsets count, unless the user has given lists."""
    listings = dict(zip(folders, lists, strict=False))
    splits, problems = {}, []
    for name, (images, labels) in folders.items():
        assert labels and rule.format
        entries = list_entries(images, labels, rule.format)
        own: Any = () if lists else {entry.subset for entry in entries}
        # Beside --val, an export still keeps its test images out of training.
        wanted = [name, 'test'] if name == 'train' else [name]
        subsets: Any = [
            x
            for x in (wanted if folders.keys() > {'train'} else SPLITS)
            if x in own
        ]
        for subset in subsets or [None]:
            pairs = pairs_of(entries, labels, subset)
            split, more = find_split(
                images, labels, rule, listings.get(name), pairs=pairs
            )
            splits[subset or name] = split._replace(subset=subset)
            problems += more
    return _checked(splits, problems, lists)


def _checked(
    splits: dict[str, Split], problems: list[str], lists: list[Path]
) -> dict[str, Split]:
    if lists and (both := {*splits['train'].names} & {*splits['val'].names}):
        problems.append(
            f'Both lists name {abbreviate(sorted(both))}. Keep each in one.'
        )
    raise_problems(problems)
    return splits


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


def _split_folders(images: Path, masks: Path | None) -> dict[str, Folders]:
    """Return the subfolders that are named after splits, if there are such."""
    paths = (name.partition('/') for name in list_images(images, masks))
    tops = {top + slash for top, slash, _ in paths}
    named = {
        split: top
        for split, pattern in SPLITS.items()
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
    if masks and 'test' in named and not (masks / named['test']).is_dir():
        print(f'{found.pop("test")[0]} has no masks, and is left out.')
    return found
