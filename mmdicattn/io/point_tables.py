"""The points of a text file, by its columns' headings where it has any."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile
from pathlib import Path

import numpy as np

from .text import delimiter_of, read_lines, split_cells

_SKIPPED = re.compile(r'\s*(#|//|[\s,;]*$)')
_NUMBER = re.compile(r'(?<![^\s,;"\'])[-+]?(?:\.?\d|nan|inf)', re.I)
_WORD = re.compile(r'[^\W\d]{2}|"')
_SEPARATOR = re.compile(r'\s*[,;]\s*|\s+', re.ASCII)
_DECIMAL_COMMAS = re.compile(r'\d,\d.*[\s;].*\d|\d"?[\s;].*\d,\d')
_AXES = 'x|easting', 'y|northing', 'z|elevation'
_POSITION = r'(p|pos|position|coord|coordinate|point|loc|location)'


def read_table(path: Path) -> np.ndarray:
    """Return (N, 3) points, or raise a ValueError that names the line."""
    lines = read_lines(path)
    kept = (x for x in lines if not _SKIPPED.match(x[1]))
    body = [*dropwhile(lambda x: len(_NUMBER.findall(x[1])) < 3, kept)]
    if not body:
        raise ValueError('no line holds three numbers')
    (top, first), rows = body[0], [row for _, row in body]
    names, delimiter = _heading([x for n, x in lines if n < top])
    width = len(next(_split(rows, delimiter, names)))
    if not delimiter:  # A word such as FIELDS may come first.
        names = names[-width:]
    if len(names) < width > 3 and _may_be_ids(rows, width):
        raise ValueError(
            f'line {top}, {first[:60]!r}, begins with a whole number, which '
            'may be an id or half a decimal. Put a line above that names '
            'every column, with x, y and z among them'
        )
    columns, values = _axes(names) or [0, 1, 2], list[float]()
    with suppress(ValueError):  # NumPy reads a regular table much faster.
        mark = delimiter_of(first) or None
        return np.loadtxt(
            rows, delimiter=mark, usecols=columns, ndmin=2, quotechar='"'
        )
    table = _split(rows, delimiter, names)
    for (number, row), cells in zip(body, table, strict=True):
        try:
            values += [float(cells[i] or 'nan') for i in columns]
        except (IndexError, ValueError):
            raise ValueError(
                f'line {number}, {row[:60]!r}, does not hold x, y and z'
            ) from None
    return np.reshape(values, (-1, 3))


def _heading(lines: list[str]) -> tuple[list[str], str]:
    """Return the columns' names, and their delimiter unless it is a space."""
    for line in reversed(lines):
        # Units, in brackets, are dropped.
        text = re.sub(r"'| *[(\[].*?[)\]]", '', line.lstrip('#/ ').lower())
        names = split_cells(text, delimiter_of(text) or ' ')
        if _axes(names):
            return names, delimiter_of(text)
    return [], ''


def _axes(names: list[str]) -> list[int] | None:
    """Prefer a column named 'x' to those such as 'pos_x' or 'easting'."""
    found = []
    for axis in _AXES:
        pattern = rf'({_POSITION}[\W_]?)?({axis})([\W_]?({_POSITION}|m|mm))?'
        like = [x for x in names if re.fullmatch(pattern, x)]
        found.append([axis[0]] if axis[0] in names else like)
    if not all(found):
        return None
    for like in (x for x in found if x[1:]):
        raise ValueError(f'the columns {" and ".join(like)} name one axis')
    return [names.index(name) for (name,) in found]


def _split(
    rows: Sequence[str], delimiter: str = '', names: Sequence[str] = ()
) -> Iterator[list[str]]:
    """Parse a table as CSV, and split bare numbers at any separator."""
    texts = (x.partition(' #')[0].replace("'", '').rstrip(',;') for x in rows)
    first = split_cells(rows[0], delimiter) if delimiter else []
    is_table = len(first) == len(names) or _WORD.search(rows[0])
    if len(first) > 2 and is_table:
        table = (split_cells(x, delimiter) for x in texts)
        return ([x.replace(',', '.') for x in cells] for cells in table)
    has_points = any('.' in x or ', ' in x for x in rows)
    if not has_points and any(map(_DECIMAL_COMMAS.search, rows[:20])):
        texts = (x.replace(',', '.') for x in texts)
    return (_SEPARATOR.split(x.replace('"', '').strip()) for x in texts)


def _may_be_ids(rows: Sequence[str], width: int) -> bool:
    """Whether the first column may count rows, or hold halves of decimals."""
    first, second = (
        all(re.fullmatch(r'[-+]?\d+', x[i]) for x in _split(rows) if x[i:])
        for i in range(2)
    )
    if not (first and second):
        return first
    is_counting = all(np.diff([int(x[0]) for x in _split(rows)]) > 0)
    return is_counting or (',' in rows[0] and width == 6)
