"""Whether a set's masks go by value or by colour, and whether they agree."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

from ..._data.masks import BLACK, Colour, Mark, Marks, shown_as
from ..._data.problems import BadData, some
from ._class_list import ClassList
from ._survey import Survey

_READ = 'Say which counts with --read values or --read colours.'


def choose_form(
    files: Sequence[Marks], listed: ClassList | None, read: str | None
) -> str:
    kinds = {marks.kind for marks in files}
    if read is not None:
        return read
    if listed and listed.colours:
        # Files whose colours are mostly not the list's hold its values.
        for kind in kinds - {'colour'}:
            own = {x for m in files if m.kind == kind for x in m.colours}
            own.discard(BLACK)
            if 2 * len(own & {*listed.colours}) < len(own):
                return 'palette' if 'palette' in kinds else 'values'
        return 'colours'
    if 'colour' in kinds:
        return 'colours'
    if 'palette' not in kinds:
        return 'values'
    colours = list(palette_of(files, strictly=True).values())
    return 'palette' if len(set(colours)) == len(colours) else 'values'


def marks_by_file(files: Sequence[Marks], form: str) -> list[set[Mark]]:
    if form == 'colours':
        return [set(marks.colours) for marks in files]
    others = {x for m in files if m.kind != '1-bit' for x in m.numbers}
    white = 255 if 255 in others and 1 not in others else 1
    return [
        {x * white if marks.kind == '1-bit' else x for x in marks.numbers}
        for marks in files
    ]


def palette_of(
    files: Sequence[Marks], strictly: bool = False
) -> dict[int, Colour]:
    """The colour of each index that the palette files use."""
    first: dict[int, tuple[Colour, Marks]] = {}
    for marks in files:
        if marks.kind != 'palette':
            continue
        for index, colour in zip(marks.numbers, marks.colours, strict=True):
            known, other = first.setdefault(index, (colour, marks))
            if strictly and known != colour:
                raise BadData(
                    f'The index {index} is {shown_as(known)} in {other.path}, '
                    f'and {shown_as(colour)} in {marks.path}. {_READ}'
                )
    palette = {index: first[index][0] for index in sorted(first)}
    colours = list(palette.values())
    is_grey = all(len({*colour}) == 1 for colour in colours)
    if strictly and is_grey and colours != sorted(colours):
        raise BadData(
            f'The palette of {first[min(first)][1].path} is grey, and its '
            f'levels are in another order than its indices. {_READ}'
        )
    return palette


def check_one_convention(
    files: Sequence[Marks], found: Sequence[set[Mark]]
) -> None:
    """Two tools may each have written valid masks, with other marks."""
    by_kind: dict[str, set[Mark]] = defaultdict(set)
    examples = {}
    for marks, own in zip(files, found, strict=True):
        if own := own - {0, BLACK}:
            by_kind[marks.kind] |= own
            examples[marks.kind] = marks.path
    for one, other in combinations(by_kind, 2):
        if not by_kind[one] & by_kind[other]:
            ours, theirs = (
                f'{kind} masks such as {examples[kind]} hold '
                + some(sorted(map(shown_as, by_kind[kind])))
                for kind in (one, other)
            )
            raise BadData(
                f'The {ours}, but the {theirs}. Save all alike, or give each '
                "class's value and colour in --classes. For palette masks, "
                'try --read colours.'
            )


def check_one_foreground(
    files: Sequence[Marks], found: Sequence[set[Mark]]
) -> None:
    if set().union(*found) != {0, 1, 255} or any({1, 255} <= x for x in found):
        return
    one, other = (
        next(m.path for m, own in zip(files, found, strict=True) if x in own)
        for x in (1, 255)
    )
    raise BadData(
        f'{one} marks with 1, {other} with 255, and no mask has both. If they '
        'are one class, save all alike. If not, pass --ignore 255, or '
        '--ignore none for a third class.'
    )


def check_unsmoothed(survey: Survey, found: set[Mark]) -> None:
    """Smoothing leaves many marks that lie only along the edges."""
    thin = [x for x, n in survey.pixels.items() if survey.inner[x] < 0.1 * n]
    share = sum(map(survey.pixels.__getitem__, thin)) / survey.pixels.total()
    is_dense = found - {255} == set(range(len(found - {255})))
    if len(thin) < 3 or share > 0.6 or is_dense:
        return
    example = next(x for x in survey.marks.values() if {*thin} & {*x.colours})
    raise BadData(
        f'{len(thin)} of the {len(found)} marks lie only along edges, as in '
        f'{example.path}: the masks seem smoothed, or were once JPEG. Export '
        'them again without that, or list the true classes with --classes.'
    )
