"""A user's list of classes: names, alone or with a value or a colour."""

import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mmdicattn.io.masks import MAX_CLASSES, Colour
from mmdicattn.io.problems import BadData
from mmdicattn.io.text import read_lines, split_cells

_GAP = r'[\s,;:=]+'
_NAME, _VALUE = r'(?P<name>.+?)', r'(?P<value>-?\d+)'
_COLOUR = rf'(?P<colour>#[0-9a-fA-F]{{6}}|[(\[]?\d+{_GAP}\d+{_GAP}\d+[)\]]?)'
# A list without headings has the first format that matches every line.
_LINE_FORMATS = [
    re.compile(_GAP.join(columns))
    for columns in [
        (_VALUE, _NAME, _COLOUR, r'\d+'),  # 3D Slicer adds an opacity.
        (_VALUE, _NAME, _COLOUR),
        (_VALUE, _COLOUR, _NAME),
        (_NAME, _VALUE, _COLOUR),
        (_NAME, _COLOUR),
        (_COLOUR, _NAME),
        (_VALUE, _NAME),
        (_NAME, _VALUE),
    ]
]
# The role of a column, by its heading.
_COLUMNS = dict(
    value=r'(.*[ _]|class|label|train|category|pixel)?(id|index|value)',
    name=r'((class|label|category).?)?names?',
    either='class(es)?|labels?|categor(y|ies)',
    red='r|red',
    green='g|green',
    blue='b|blue',
    colour='colou?r(.?(rgb|hex))?|hex|rgb',
)
# Comments, Excel's hint of the delimiter, and labelme's entry without a value.
_SKIPPED = re.compile(r'#(?![0-9a-fA-F]{6}\b).*|[\s,;:"]*|sep=.|__ignore__')

Lines = dict[int, str]  # By their numbers.
Rows = dict[int, dict[str, str]]  # Each line's name, value and colour.


class ClassList(NamedTuple):
    path: Path
    names: list[str]
    values: list[int] | None = None
    colours: list[Colour] | None = None


def read_class_list(path: Path) -> ClassList:
    lines = {n: x for n, x in read_lines(path) if not _SKIPPED.fullmatch(x)}
    for number in (n for n in lines if re.search('[\udc80-\udcff]', lines[n])):
        raise BadData(
            f'Line {number} of {path} is not UTF-8. Save it as that.'
        )
    first = next(iter(lines.values()), '')
    delimiter = next((x for x in '\t;,' if x in first), ',')
    if len(lines) == 1:  # All on one line.
        lines = dict(enumerate(filter(None, split_cells(first, delimiter)), 1))
    rows = _by_headings(path, lines) or _by_format(path, lines, delimiter)
    if not 2 <= len(rows) <= MAX_CLASSES:
        raise BadData(
            f'{path} lists {len(rows):,} classes, and 2 to {MAX_CLASSES:,} '
            'are needed. Put one on each line, the background too.'
        )
    names, values, colours = [], [], []
    for number, row in rows.items():
        value, colour = row.get('value', '0'), row.get('colour', '0 0 0')
        rgb = parse_colour(colour)
        if not (row['name'] and re.fullmatch(_VALUE, value) and rgb):
            raise _unlike_the_others(path, number, lines)
        names.append(row['name'])
        values += [int(value)] if 'value' in row else []
        colours += [rgb] if 'colour' in row else []
    _refuse_repeats(path, names)
    return ClassList(path, names, values or None, colours or None)


def parse_colour(text: str) -> Colour | None:
    if not re.fullmatch(_COLOUR, text):
        return None
    if text.startswith('#'):
        return tuple(bytes.fromhex(text[1:]))
    colour = tuple(map(int, re.findall(r'\d+', text)))
    if max(colour) > 255:
        raise BadData(f'{text} is no colour: its parts go up to 255.')
    return colour


def _by_headings(path: Path, lines: Lines) -> Rows | None:
    """Read a table, whose headings may stand below a title."""
    for top in [*lines][:3]:
        delimiter = next((x for x in '\t;,' if x in lines[top]), ' ')
        heading = [lines[top]] if _columns([lines[top]]) else []
        heading = heading or split_cells(lines[top], delimiter)
        columns = _columns(heading)
        is_title = delimiter == ' ' and len(columns) < len(heading)
        if len(columns) > (top != min(lines)) and not is_title:
            break
    else:
        return None
    below = {number: lines[number] for number in lines if number > top}
    if re.fullmatch('labels?', lines[top], re.I):
        raise BadData(
            f'Line {top} of {path}, {lines[top]!r}, may be a heading or a '
            'class. Remove it, or give each class its value: "0 label".'
        )
    if delimiter == ' ':  # Names may hold spaces, so only the formats tell.
        return _by_format(path, below, ',')
    for role in (x for x in columns if columns[x][1:]):
        raise BadData(
            f'{path} has several columns for the {role}: '
            f'{", ".join(heading[i] for i in columns[role])}. Keep the one '
            'that the masks use.'
        )
    rows = {}
    for number, line in below.items():
        cells = split_cells(line, delimiter) + [''] * len(heading)
        if any(cells[len(heading) :]):  # An unquoted colour, or a long name.
            return _by_format(path, below, delimiter)
        name = cells[columns['name'][0]]
        row = {x: re.sub(r'\.0+$', '', cells[columns[x][0]]) for x in columns}
        if {'red', 'green', 'blue'} <= row.keys():
            row['colour'] = '{red} {green} {blue}'.format(**row)
        rows[number] = dict(row, name=name)
    return rows


def _columns(heading: Sequence[str]) -> dict[str, list[int]]:
    columns = {
        role: found
        for role, pattern in _COLUMNS.items()
        if (
            found := [
                i
                for i, x in enumerate(heading)
                if re.fullmatch(pattern, x, re.I)
            ]
        )
    }
    if either := columns.pop('either', None):
        # Beside a column of names, 'class' or 'label' is the value.
        role = 'value' if 'name' in columns else 'name'
        columns[role] = sorted(columns.get(role, []) + either)
    return columns if 'name' in columns else {}


def _by_format(path: Path, lines: Lines, delimiter: str) -> Rows:
    """Read lines such as '3 road', or else names alone."""
    texts = {
        number: '\t'.join(split_cells(line, delimiter))
        if '"' in line
        else line
        for number, line in lines.items()
    }
    texts = {number: x.strip(',;: \t') for number, x in texts.items()}
    for line_format in _LINE_FORMATS:
        matches = {n: line_format.fullmatch(x) for n, x in texts.items()}
        rows = {n: x.groupdict() for n, x in matches.items() if x}
        names = [_unquoted(row['name']) for row in rows.values()]
        if len(set(names)) < len(rows):
            # 'grade 1' and 'grade 2' are two names, and not one with values.
            values = {x.get('value') or x['colour'] for x in rows.values()}
            if len(values) == len(lines) and len(set(names)) > 1:
                _refuse_repeats(path, names)
        elif len(rows) == len(lines):
            _refuse_numbers_in_names(path, texts)
            pairs = zip(rows.items(), names, strict=True)
            return {n: dict(row, name=name) for (n, row), name in pairs}
        # One broken line must not turn the others' values into names.
        elif 2 * len(rows) > len(lines) and line_format.groups == 2:
            raise _unlike_the_others(path, min(lines.keys() - rows), lines)
    return {number: dict(name=text) for number, text in texts.items()}


def _unquoted(name: str) -> str:
    return re.sub(r"""^(['"])(.*)\1$""", r'\2', name)


def _refuse_numbers_in_names(path: Path, lines: Lines) -> None:
    ends = [re.fullmatch(r'\D*[^\W\d] (\d+)', x) for x in lines.values()]
    numbers = [int(match[1]) for match in ends if match]
    if lines and all(ends) and min(numbers) > 1 and max(numbers) > 255:
        number, line = min(lines.items())
        raise BadData(
            f'In line {number} of {path}, {line!r}, the number may be a mask '
            'value or part of the name. Put the value first: "0 Boeing 737".'
        )


def _unlike_the_others(path: Path, number: int, lines: Lines) -> BadData:
    return BadData(
        f'Line {number} of {path}, {lines[number]!r}, lacks the value or '
        'colour that the others have. Write all lines alike.'
    )


def _refuse_repeats(path: Path, names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise BadData(f'{path} lists {name!r} twice. Rename one.')
