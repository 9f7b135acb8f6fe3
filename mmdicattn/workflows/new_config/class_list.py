"""A user's list of classes: names, alone or with a value or a colour."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from mmdicattn.io.masks import MAX_CLASSES, Colour
from mmdicattn.io.problems import BadData
from mmdicattn.io.text import delimiter_of, read_lines, split_cells

_GAP = r'(?:[\s,;:=|]|(?<= )- )+'
_NAME, _VALUE = r'(?P<name>.+?)', r'(?P<value>-?\d+)(?:\.0+)?'
_QUOTED = '["\']?{}["\']?'
_COLOUR = rf'(?P<colour>#[0-9a-fA-F]{{6}}|[(\[]?\d+{_GAP}\d+{_GAP}\d+[)\]]?)'


def _line_format(*columns: str) -> re.Pattern[str]:
    return re.compile(
        _GAP.join(x if x == _NAME else _QUOTED.format(x) for x in columns)
    )


# A list without headings has the first format that matches every line.
_LINE_FORMATS = [
    _line_format(*columns)
    for columns in [
        (_VALUE, _NAME, _COLOUR, '(?:0|255)'),  # 3D Slicer adds an opacity.
        (_VALUE, _NAME, _COLOUR),
        (_VALUE, _COLOUR, r'[01](?:\.\d+)? +[01] +[01]', _NAME),  # ITK-SNAP.
        (_VALUE, _COLOUR, '(?:0|255)', _NAME),  # QGIS.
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
    value=r'(?!valid).*(ids?|idx|index|values?)|code|gr[ae]y',
    name=r'((class|label|category).?)?names?|class.?(labels?|list)',
    either='class(es)?|labels?',
    category='categor(y|ies)',
    text='title|type|description',
    red='r|red',
    green='g|green',
    blue='b|blue',
    colour=r'((class|label).?)?colou?rs?(.?(rgb|hex|code))?|hex|r.?g.?b(.?values?)?',
)
# Comments, Excel's hint of the delimiter, and labelme's entry without a value.
_SKIPPED = re.compile(r'#(?!\d|[0-9a-fA-F]{6}\b).*|[\s,;:"]*|sep=.|__ignore__')
# How a workbook, JSON and a list in Python or YAML begin.
_NO_TABLE = re.compile(r'PK\x03|- |[\[{]\s*(["\'{]|$)|names: \[')
_NOT_UTF8 = re.compile('[\udc80-\udcff]')

Lines = dict[int, str]  # By their numbers.
Rows = dict[int, dict[str, str]]  # Each line's name, value and colour.


class ClassList(NamedTuple):
    path: Path
    names: list[str]
    values: list[int] | None = None
    colours: list[Colour] | None = None
    is_certain: bool = False  # Whether its first line is known to be a class.


def read_class_list(path: Path, lines_are: str | None = None) -> ClassList:
    """``lines_are`` is 'names' or 'values', as ``--classes-as`` says."""
    every = dict(read_lines(path))
    lines = {
        n: x for n, x in every.items() if not _SKIPPED.fullmatch(x.strip())
    }
    if number := next((n for n in lines if _NO_TABLE.match(lines[n])), 0):
        raise BadData(
            f'Line {number} of {path} is from a workbook, JSON or YAML. Save '
            'the list as CSV or plain text, with one class on each line.'
        )
    if number := next((n for n in lines if _NOT_UTF8.search(lines[n])), 0):
        raise BadData(
            f'Line {number} of {path} is not UTF-8. Save it as that.'
        )
    if len(lines) == 1:
        raise BadData(
            f'{path} has only one line. Put one class on each line, the '
            'background too.'
        )
    if lines_are == 'names':
        rows = {n: dict(name=_unquoted(x.strip())) for n, x in lines.items()}
    else:
        rows = _by_headings(path, every, lines) or _by_format(path, lines)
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
    # Without a delimiter, a number at the end may be part of the name.
    is_loose = all(
        re.fullmatch(r'[^\d,;:=|\t][^,;:=|\t]*\w +\d+', lines[n]) for n in rows
    )
    if (
        lines_are is None
        and is_loose
        and not colours
        and values != sorted(values)
    ):
        raise BadData(
            f'Each line of {path} ends in a number, as in '
            f'{lines[min(rows)]!r}. If that is its value in the masks, pass '
            '--classes-as values. If it is part of the name, pass '
            '--classes-as names.'
        )
    is_certain = lines_are == 'names' or len(rows) < len(lines)
    return ClassList(path, names, values or None, colours or None, is_certain)


def parse_colour(text: str) -> Colour | None:
    if not re.fullmatch(_COLOUR, text):
        return None
    if text.startswith('#'):
        return tuple(bytes.fromhex(text[1:]))
    colour = tuple(map(int, re.findall(r'\d+', text)))
    if max(colour) > 255:
        raise BadData(f'{text} is no colour: its parts go up to 255.')
    return colour


def _by_headings(path: Path, every: Lines, lines: Lines) -> Rows | None:
    """Read a table, whose headings may be a comment or stand below a title."""
    for top in (x for x in every if x <= max([*lines][:3], default=0)):
        text = every[top].lstrip('# ').rstrip(':')
        delimiter = delimiter_of(text)
        heading = split_cells(text, delimiter or ',')
        columns, words = _columns(heading), re.split(r'[\W_]+', text)
        # Without a delimiter, names may hold spaces, so the formats must tell.
        is_loose = _columns(words) and all(map(_role, words))
        is_first = top == min(lines, default=0)
        if len(columns) > 1 or (is_first and (columns or is_loose)):
            break
    else:
        return None
    below = {number: lines[number] for number in lines if number > top}
    table = [split_cells(x, delimiter or ',') for x in below.values()]
    used = [i for found in columns.values() for i in found]
    if not (delimiter and used) or any(
        any(x[len(heading) :]) or len(x) <= max(used) for x in table
    ):
        print(f'Line {top} of {path}, {text!r}, is taken for a heading.')
        return _by_format(path, below)
    if role := next((x for x in columns if columns[x][1:]), None):
        raise BadData(
            f'{path} has several columns for the {role}: '
            f'{", ".join(heading[i] for i in columns[role])}. Keep the one '
            'that the masks use.'
        )
    for i, cells in enumerate(zip(*table, strict=False)):
        are_numbers = [re.match(r'#|[(\[]?\d+\b', x) for x in cells]
        if columns.get('colour') == [i] and not any(are_numbers):
            del columns['colour']  # A word such as 'green' is no exact colour.
        elif used == columns['name'] != [i] and all(are_numbers):
            raise BadData(
                f'Line {top} of {path} does not say what the column '
                f'{heading[i]!r} holds. Name it id or rgb, or remove it.'
            )
    return {n: _row(x, columns) for n, x in zip(below, table, strict=True)}


def _row(cells: list[str], columns: dict[str, list[int]]) -> dict[str, str]:
    row = {x: re.sub(r'\.0+$', '', cells[columns[x][0]]) for x in columns}
    if {'red', 'green', 'blue'} <= row.keys():
        row['colour'] = '{red} {green} {blue}'.format(**row)
    return dict(row, name=cells[columns['name'][0]])


def _role(heading: str) -> str | None:
    roles = reversed(_COLUMNS)  # 'rgb_values' is a colour.
    return next(
        (x for x in roles if re.fullmatch(_COLUMNS[x], heading, re.I)), None
    )


def _columns(heading: Sequence[str]) -> dict[str, list[int]]:
    columns: dict[str, list[int]] = {}
    for index, role in enumerate(map(_role, heading)):
        if role:
            columns.setdefault(role, []).append(index)
    if either := columns.pop('either', None):
        # Beside a column of names, 'class' or 'label' is the value.
        role = 'value' if 'name' in columns else 'name'
        columns[role] = sorted(columns.get(role, []) + either)
    if 'red' in columns:
        columns.pop('colour', None)
    if category := columns.pop('category', None):
        columns.setdefault('name', category)
    if (text := columns.pop('text', None)) and 'value' in columns:
        columns.setdefault('name', text)
    return columns if 'name' in columns else {}


def _by_format(path: Path, lines: Lines) -> Rows:
    """Read lines such as '3 road', or else names alone."""
    texts = {number: x.strip(',;: \t') for number, x in lines.items()}
    formats = _LINE_FORMATS
    if _have_alpha(texts):
        texts = {n: re.sub(rf'{_GAP}\d+$', '', x) for n, x in texts.items()}
        formats = [_line_format(_NAME, _COLOUR)]
    for line_format in formats:
        matches = {n: line_format.fullmatch(x) for n, x in texts.items()}
        rows = {n: x.groupdict() for n, x in matches.items() if x}
        names = [_unquoted(row['name']) for row in rows.values()]
        if len(set(names)) < len(rows):
            # 'grade 1' and 'grade 2' are two names, and not one with values.
            values = {x.get('value') or x['colour'] for x in rows.values()}
            if len(values) == len(lines) and len(set(names)) > 1:
                _refuse_repeats(path, names)
        elif len(rows) == len(lines):
            pairs = zip(rows.items(), names, strict=True)
            return {n: dict(row, name=name) for (n, row), name in pairs}
        # One broken line must not turn the others' values into names.
        elif 2 * len(rows) > len(lines) and line_format.groups == 2:
            raise _unlike_the_others(path, min(lines.keys() - rows), lines)
    return {
        number: dict(name=_unquoted(text)) for number, text in texts.items()
    }


def _have_alpha(texts: Lines) -> bool:
    """Tell 'name r g b alpha' from 'name value r g b'."""
    rgba = re.compile(rf'\D.*?{_GAP}(\d+){_GAP}\d+{_GAP}\d+{_GAP}(0|1|255)')
    matches = [*filter(None, map(rgba.fullmatch, texts.values()))]
    firsts = sorted({int(x[1]) for x in matches} - {255})
    are_values = len(firsts) > len(texts) - 2 and all(
        b - a == 1 for a, b in pairwise(firsts)
    )
    return len(matches) == len(texts) and not (are_values and firsts[1:])


def _unquoted(name: str) -> str:
    if len(name) > 1 and name[0] == name[-1] == "'":
        return name[1:-1]
    return split_cells(name, '\t')[0] if name.startswith('"') else name


def _unlike_the_others(path: Path, number: int, lines: Lines) -> BadData:
    return BadData(
        f'Line {number} of {path}, {lines[number]!r}, lacks the value, name '
        'or colour that the others have, or holds a bad one. Write each '
        'class on one line, and all lines alike. Headings are id, name or rgb.'
    )


def _refuse_repeats(path: Path, names: Sequence[str]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise BadData(f'{path} lists {name!r} twice. Rename one.')
