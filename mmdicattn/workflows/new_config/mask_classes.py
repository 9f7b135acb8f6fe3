"""Working out the classes from the values in the masks, without guessing."""

import re
from collections.abc import Sequence
from itertools import count, islice
from typing import Any

import numpy as np

from mmdicattn.io.encoding import Encoding
from mmdicattn.io.masks import (
    BLACK,
    MAX_CLASSES,
    NO_DATA,
    Colour,
    MaskValues,
    PixelValue,
    format_value,
    format_values,
    is_grey,
)
from mmdicattn.io.overlays import BACKGROUNDS, distinct_colours
from mmdicattn.io.problems import BadData

from . import consistency
from .class_list import ClassList, parse_colour
from .survey import Survey

READ_MODES = 'values', 'colours'
_UNLABELLED_NAMES = 'void|ignored?|unlabell?ed'
_ADVICE = 'Say which counts with --read values or --read colours.'


def infer_classes(
    survey: Survey,
    listed: ClassList | None,
    ignore_words: Sequence[str],
    read: str | None,
    exif: str | None,
) -> tuple[list[str], Encoding]:
    """Return the classes' names, and how the masks encode them."""
    masks = [x.values for x in survey.masks.values()]
    if read is None and (named := _named_classes(masks, listed)):
        return _by_name(named, ignore_words, exif)
    ignore, ignored_names = _parse_ignore(ignore_words, listed)
    if 'none' not in ignore_words:  # What a file calls nodata is no class.
        tagged: set[Any] = {x.nodata for x in masks if x.nodata in x.numbers}
        tagged -= {*ignore, *(listed and listed.values or ())}
        consistency.check_nodata_is_shared(masks, tagged)
        ignore += sorted(tagged)
    form = read or _choose_form(masks, listed, ignore)
    has_listed_colours = bool(listed and listed.colours)
    # The user may give a grey as a value or as a colour.
    if form == 'colours':
        ignore = list(map(_as_colour, ignore))
    elif not (has_listed_colours or _palette_in(masks)):
        ignore = [
            x[0] if isinstance(x, tuple) and is_grey(x) else x for x in ignore
        ]
    by_mask = _values_by_mask(masks, form)
    found: set[Any] = set().union(*(own for _, own in by_mask))
    values: Any = listed and (
        listed.colours if form == 'colours' else listed.values
    )
    if (
        listed
        and listed.values
        and values is listed.values
        and found.isdisjoint(values)
    ):
        raise BadData(
            f'{listed.path} gives the values {format_values(values)}, and the '
            f'masks hold {_listing(found)}. If those numbers are part of the '
            'names, put the values first, as in "0 Boeing 737".'
        )
    # In a list of names alone, only the last name can be that of 255.
    is_255_settled = (
        255 in ignore
        or 'none' in ignore_words
        or (listed and not values and listed.names[-1] in ignored_names)
    )

    if not is_255_settled:
        consistency.check_foreground_value(by_mask)
    if not (listed and (listed.values or listed.colours)):
        consistency.check_kinds_share_values(by_mask)
    if listed is None:
        consistency.check_not_smoothed(survey, found)
        if read is None:
            consistency.check_not_objects(by_mask, ignore)
        consistency.check_values_connected(by_mask, ignore)
    if not is_255_settled and _is_255_unlabelled(
        found - {*ignore}, listed, values
    ):
        ignore.append(255)
    values = values or _class_values(found, ignore, listed, form)
    names = listed.names if listed else list(map(format_value, values))
    if form == 'colours':
        palette = values
    elif listed and listed.colours:
        palette = listed.colours
    else:
        own = _palette_in(masks) if form == 'palette' else {}
        # None of these is grey, which could be mistaken for a mask's value.
        spare = iter(distinct_colours(len(values), taken=own.values()))
        palette = [own.get(value) or next(spare) for value in values]

    kept = []
    for name, value, colour in zip(names, values, palette, strict=True):
        if name in ignored_names or value in ignore or colour in ignore:
            ignore += [value, colour] if has_listed_colours else [value]
            continue
        kept.append((name, value, colour))
        if not ignore_words:
            _check_is_meant_as_class(name)
    if not 2 <= len(kept) <= MAX_CLASSES:
        raise BadData(
            f'The masks hold {_listing(found)}, which makes {len(kept):,} '
            f'classes, and 2 to {MAX_CLASSES:,} are needed.'
            + ' To learn the ignored values too, pass --ignore none.'
            * bool(ignore)
        )
    names, values, palette = map(list, zip(*kept, strict=True))
    values = None if form == 'colours' else values
    ignore = list(dict.fromkeys(ignore))
    one_bit = all(mask.kind == '1-bit' for mask in masks) and not ignore
    return names, Encoding(palette, form, values, ignore, exif, None, one_bit)


def _named_classes(
    masks: Sequence[MaskValues], listed: ClassList | None
) -> list[str]:
    """Return the classes, if the masks are to be read by their own names."""
    if not all(mask.names for mask in masks):
        return []
    pairs = {x for m in masks for x in zip(m.numbers, m.names, strict=True)}
    names = [*dict.fromkeys(name for _, name in sorted(pairs) if name)]
    if listed is None:
        return names
    # A list of other names renames the values, if all files agree on those.
    is_agreed = len(pairs) == len(dict(pairs))
    return [] if is_agreed and {*names} - {*listed.names} else listed.names


def _by_name(
    names: list[str],
    ignore_words: Sequence[str],
    exif: str | None,
) -> tuple[list[str], Encoding]:
    ignored = [x for x in names if x in ignore_words]
    kept = [x for x in names if x not in ignored]
    for name in [] if ignore_words else kept:
        _check_is_meant_as_class(name)
    others = _parse_ignore([x for x in ignore_words if x not in names], None)[
        0
    ]
    ignore = [*ignored, *others] + [255] * (
        len(kept) < 255 and 255 not in others
    )
    palette = distinct_colours(len(kept))
    return kept, Encoding(palette, 'names', None, ignore, exif, names=kept)


def _check_is_meant_as_class(name: str) -> None:
    if re.fullmatch(_UNLABELLED_NAMES, name, re.I):
        raise BadData(
            f'Is {name!r} a class, or "not labelled"? Pass --ignore none for '
            f'a class, or --ignore {name}.'
        )


def two_classes(
    listed: ClassList | None, threshold: int, exif: str | None
) -> tuple[list[str], Encoding]:
    """Return the classes of soft-edged masks, the darker first."""
    names = listed.names if listed else ['background', 'foreground']
    if listed and (keys := listed.values or listed.colours):
        brightness = dict(zip(names, map(np.max, keys), strict=True))
        names = sorted(names, key=brightness.__getitem__)
    palette = distinct_colours(len(names))
    return names, Encoding(palette, 'values', [0, 255], [], exif, threshold)


def _parse_ignore(
    words: Sequence[str], listed: ClassList | None
) -> tuple[list[Any], set[str]]:
    """Return the values and the class names that --ignore gives."""
    values: list[Any] = []
    names = set(words) & set(listed.names if listed else [])
    for word in (x for x in words if x not in {*names, 'none'}):
        if re.fullmatch(r'-?\d+', word):
            values.append(int(word))
        elif colour := parse_colour(word):
            values.append(colour)
        else:
            raise ValueError(
                f'--ignore {word!r} is no value, no colour such as 0,0,0, and '
                'no name in --classes.'
            )
    return values, names


def _choose_form(
    masks: Sequence[MaskValues],
    listed: ClassList | None,
    ignore: Sequence[PixelValue],
) -> str:
    """Decide whether to read the masks by value, by palette or by colour."""
    kinds = {mask.kind for mask in masks}
    if listed and listed.colours:
        # Files whose colours are mostly not the list's hold its values.
        for kind in kinds - {'colour'}:
            own = {x for m in masks if m.kind == kind for x in m.colours}
            own -= {BLACK, *map(_as_colour, ignore)}
            if 2 * len(own & {*listed.colours}) < len(own):
                return 'palette' if 'palette' in kinds else 'values'
        return 'colours'
    if 'colour' in kinds:
        return 'colours'
    if 'palette' not in kinds:
        return 'values'
    colours = list(_palette_in(masks, strict=True).values())
    if len(set(colours)) == len(colours):
        return 'palette'
    if any(len({*mask.colours}) < len(mask.colours) for mask in masks):
        return 'values'  # The palette was never meant to tell them apart.
    twice = next(x for x in colours if colours.count(x) > 1)
    paths = {
        mask.numbers[mask.colours.index(twice)]: mask.path
        for mask in masks
        if twice in mask.colours
    }
    places = (f'{index} in {path}' for index, path in paths.items())
    raise BadData(
        f'{format_value(twice)} has the index {", and ".join(places)}. '
        + _ADVICE
    )


def _values_by_mask(
    masks: Sequence[MaskValues], form: str
) -> consistency.ValuesByMask:
    if form == 'colours':
        return [(mask, set(mask.colours)) for mask in masks]
    # A file of few bits may be one of 0 and 255 that a tool has compressed.
    others = {x for m in masks if not m.is_packed for x in m.numbers}
    levels = {x for m in masks if m.is_packed for x in m.levels} - {0}
    by_level = levels & others and 1 not in others
    found: Any = (
        m.levels if m.is_packed and by_level else m.numbers for m in masks
    )
    return [
        (mask, set(values) - {NO_DATA})
        for mask, values in zip(masks, found, strict=True)
    ]


def _palette_in(
    masks: Sequence[MaskValues], strict: bool = False
) -> dict[int, Colour]:
    """The colour of each index that the palette masks use."""
    first: dict[int, tuple[Colour, MaskValues]] = {}
    for mask in masks:
        if mask.kind != 'palette':
            continue
        for index, colour in zip(mask.numbers, mask.colours, strict=True):
            known, other = first.setdefault(index, (colour, mask))
            if strict and known != colour:
                raise BadData(
                    f'The index {index} is {format_value(known)} in '
                    f'{other.path}, and {format_value(colour)} in '
                    f'{mask.path}. {_ADVICE}'
                )
    palette = {index: first[index][0] for index in sorted(first)}
    colours = list(palette.values())
    if strict and all(map(is_grey, colours)) and colours != sorted(colours):
        raise BadData(
            f'The palette of {first[min(first)][1].path} is grey, and its '
            f'levels are in another order than its indices. {_ADVICE}'
        )
    return palette


def _is_255_unlabelled(
    found: set[Any],
    listed: ClassList | None,
    values: Sequence[PixelValue] | None,
) -> bool:
    if 255 not in found:
        return False
    if values:
        return 255 not in values
    count = len(listed.names) if listed else None
    if len(found) <= 2 and count in (None, 2):
        return False  # Without it there would be one class.
    if count is not None and count != len(found):
        return True
    if max(found) > 255:
        return False
    raise BadData(
        f'The masks hold {_listing(found)}. Is 255 a class, or "not '
        'labelled"? Pass --ignore none for a class, or --ignore 255.'
    )


def _class_values(
    found: set[Any],
    ignore: Sequence[PixelValue],
    listed: ClassList | None,
    form: str,
) -> list[Any]:
    """Return the values of classes that are listed by name, or not at all."""
    used = sorted(found - set(ignore))
    if listed is None:
        return used
    wanted = len(listed.names)
    all_grey = form == 'colours' and all(map(is_grey, used))
    if all_grey and listed.values:
        return [(value,) * 3 for value in listed.values]
    if form == 'colours' and not all_grey:
        raise BadData(
            f'The masks are in colour, and {listed.path} does not say which '
            f'class has which. Write lines such as "road #804080". They hold '
            f'{_listing(found)}.'
        )
    if len(used) == wanted:
        return used
    consecutive = list(islice((x for x in count() if x not in ignore), wanted))
    is_subset = set(used) <= set(consecutive) and consecutive[0] in used
    ignored_come_last = used == sorted(found)[: len(used)]
    if len(found) == wanted and not (is_subset and ignored_come_last):
        raise BadData(
            f'{listed.path} has a name for each of {_listing(found)}, if the '
            'ignored ones count. If it does name those, pass their names to '
            '--ignore. Otherwise write lines such as "3 road".'
        )
    if is_subset:
        first = listed.names[0]
        if listed.is_certain or not _may_have_heading(
            listed.names, used, consecutive
        ):
            return consecutive
        raise BadData(
            f'{listed.path} has {wanted} names, and the masks hold only '
            f'{_listing(set(used))}. If {first!r} is a heading, remove it. If '
            'it is the first class, pass --classes-as names.'
        )
    raise BadData(
        f'{listed.path} has {wanted} names, and the masks hold {len(used)} '
        f'values: {_listing(set(used))}. If one means "not labelled", pass '
        'it to --ignore. Otherwise write lines such as "3 road".'
    )


def _may_have_heading(
    names: Sequence[str], used: Sequence[int], values: Sequence[int]
) -> bool:
    """A heading leaves the last value unused, and often looks different."""
    if values[-1] in used or names[0].lower() in BACKGROUNDS:
        return False
    first, *others = ((x[0].isupper(), ' ' in x) for x in names)
    return values[-2] in used or first not in others


def _as_colour(value: PixelValue) -> PixelValue:
    return (
        (value,) * 3 if isinstance(value, int) and 0 <= value < 256 else value
    )


def _listing(values: set[Any]) -> str:
    return format_values(sorted(values), 40)
