"""Checks for masks that are each valid, but do not agree with each other."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations
from pathlib import Path

import numpy as np
from scipy import ndimage

from mmdicattn.io.masks import (
    BLACK,
    MaskFile,
    MaskValues,
    PixelValue,
    format_value,
    format_values,
)
from mmdicattn.io.problems import BadData, abbreviate

from .survey import Survey

_MANY_OBJECTS = 8
# Each mask, with the values or the colours by which it is read.
ValuesByMask = Sequence[tuple[MaskValues, set[PixelValue]]]


def check_kinds_share_values(found: ValuesByMask) -> None:
    """Refuse two kinds of file, such as grey and RGB, that share no value."""
    by_kind: dict[str, set[PixelValue]] = defaultdict(set)
    examples = {}
    for mask, own in found:
        if own := own - {0, BLACK}:
            by_kind[mask.kind] |= own
            examples[mask.kind] = mask.path
    for one, other in combinations(by_kind, 2):
        if not by_kind[one] & by_kind[other]:
            first, second = (
                f'{kind} masks such as {examples[kind]} hold '
                + abbreviate(sorted(map(format_value, by_kind[kind])))
                for kind in (one, other)
            )
            raise BadData(
                f'The {first}, but the {second}. Save all alike, or give each '
                "class's value and colour in --classes. For palette masks, "
                'try --read colours.'
            )


def check_values_connected(
    found: ValuesByMask, ignore: Sequence[PixelValue]
) -> None:
    """Refuse groups of values that never occur together in a mask."""
    groups: dict[Path, set[PixelValue]] = {}  # By an example of each.
    for mask, own in found:
        own = own - {0, 255, BLACK, *ignore}
        if len(own) > 1:
            overlapping = [path for path in groups if groups[path] & own]
            groups[mask.path] = own.union(*map(groups.pop, overlapping))
    if len(groups) > 1:
        first, second, *_ = (
            f'such as {path} hold {format_values(sorted(group))}'
            for path, group in groups.items()
        )
        raise BadData(
            f'Masks {first}, others {second}, and none has values of both. If '
            'they are the same classes, save all alike. If not, list all the '
            'classes with --classes.'
        )


def check_foreground_value(found: ValuesByMask) -> None:
    """Refuse binary masks whose foreground is 1 in some and 255 in others."""
    sets = [own for _, own in found]
    if set().union(*sets) != {0, 1, 255} or any({1, 255} <= x for x in sets):
        return
    one, other = (
        next(m.path for m, own in found if x in own) for x in (1, 255)
    )
    raise BadData(
        f'{one} uses 1, {other} uses 255, and no mask has both. If they '
        'are one class, save all alike. If not, pass --ignore 255, or '
        '--ignore none for a third class.'
    )


def check_nodata_is_shared(
    masks: Sequence[MaskValues], nodata: set[int]
) -> None:
    """Refuse a value that is nodata in one mask, and a label in another."""
    for mask in masks:
        if disputed := nodata.intersection(mask.numbers) - {mask.nodata}:
            value = min(disputed)
            tagged = next(x for x in masks if x.nodata == value)
            raise BadData(
                f'{tagged.path} tags {value} as nodata, and {mask.path} holds '
                f'it without that tag. Pass --ignore {value} if it means "not '
                'labelled", or --ignore none if it is a class.'
            )


def check_not_smoothed(survey: Survey, found: set[PixelValue]) -> None:
    """Refuse masks with many values that lie only along edges."""
    pixels, interior = survey.colour_pixels()
    thin = [x for x, n in pixels.items() if interior[x] < 0.1 * n]
    share = sum(map(pixels.__getitem__, thin)) / pixels.total()
    is_dense = found - {255} == set(range(len(found - {255})))
    # Consecutive values are classes, unless nearly all lie along edges.
    is_dense &= len(thin) < 0.9 * len(found)
    if len(thin) < 3 or share > 0.6 or is_dense:
        return
    masks = (x.values for x in survey.masks.values())
    example = next(x for x in masks if {*thin} & {*x.colours})
    middle = (max(map(max, pixels)) + 1) // 2
    raise BadData(
        f'{len(thin)} of the {len(found)} values lie only along edges, as in '
        f'{example.path}: the masks seem smoothed, or were once JPEG. Export '
        f'them again without that. For two classes pass --threshold {middle}, '
        'and if those values are classes, list all with --classes.'
    )


def check_not_objects(
    found: ValuesByMask, ignore: Sequence[PixelValue]
) -> None:
    """Refuse masks that give each object a number, and not each class."""
    sets = [own - {0, BLACK, *ignore} for _, own in found]
    counts = {len(own) for own in sets}
    # Objects are counted from 1 in each image, and their number varies.
    are_counted = all(own == {*range(1, len(own) + 1)} for own in sets)
    example = max(found, key=lambda pair: len(pair[1]))[0]
    if (are_counted and len(counts - {0}) > 2) or (
        max(counts) >= _MANY_OBJECTS and _are_single_regions(example.path)
    ):
        raise BadData(
            f'The values of masks such as {example.path} seem to number its '
            'objects. To learn those as one class, pass --threshold 1. If '
            'they are classes, list them with --classes, or pass --read '
            'values or --read colours.'
        )


def _are_single_regions(path: Path) -> bool:
    """Whether nearly every value of a mask's first chunk is in one piece."""
    mask = MaskFile(path)
    indices = mask.read(mask.chunks()[0]).indices.astype(np.int32) + 1
    boxes = enumerate(ndimage.find_objects(indices), 1)
    pieces = [ndimage.label(indices[box] == value)[1] for value, box in boxes]
    return pieces.count(1) > 0.9 * len(pieces)
