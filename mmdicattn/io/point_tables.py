"""The points of a text file, by its columns' headings where it has any."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import dropwhile, pairwise
from pathlib import Path

import numpy as np

from .text import delimiter_of, read_lines, split_cells

# Comments, empty rows and a spreadsheet's summaries.
_SKIPPED = re.compile(r'\s*(#|//|[\s,;]*$|"?(total|sum|mean|average)\b)', re.I)
_NUMBER = re.compile(r'(?<![^\s,;"\'])[-+]?(?:\.?\d|nan|inf)', re.I)
_NUMERIC_CELL = re.compile(r'[-+]?((\d+\.?|\d*[.,]\d+)(e[-+]?\d+)?|nan|inf)')
_AXES = 'x|easting|points.0', 'y|northing|points.1', 'z|elevation|points.2'
_NO_AXIS = re.compile(
    r'(\w+[ _])?(id|idx|index|time(stamp)?|label|class|intensity)$'
    r'|normals?[\W_]?[xyz012]$'
)
# pandas heads columns that have no names with their numbers.
_NUMBERED = re.compile(r'([,;\t]?)0([,;\t])1[,;\t]2(([,;\t]\d+)*)')
_POSITION = r'(p|pos|position|coord|coordinate|point|loc|location)'
_ADVICE = (
    'Put a line above that names every column in one word, with x, y and z '
    'among them'
)


def read_table(path: Path) -> np.ndarray:
    """Return (N, 3) points, or raise a ValueError that names the line."""
    lines = read_lines(path)
    has_decimals = lines[1:] and lines[1][1].count('.') > 2
    if has_decimals and (match := _NUMBERED.fullmatch(lines[0][1])):
        lines[0] = lines[0][0], match.expand(r'\1x\2y\2z\3')
    kept = (x for x in lines if not _SKIPPED.match(x[1]))
    body = [*dropwhile(lambda x: len(_NUMBER.findall(x[1])) < 3, kept)]
    if not body:
        raise ValueError('no line holds three numbers')
    (top, first), rows = body[0], [row for _, row in body]
    above = [x for n, x in lines if n < top]
    headings = (x for x in map(_heading, reversed(above)) if _axes(x[0]))
    names, own = next(headings, ([], ''))
    delimiter = _delimiter(first, own)
    width = len(_cells(first, delimiter))
    columns = _axes(names) or [0, 1, 2]
    if not own and len(names) > width == 3 and columns == sorted(columns):
        names, columns = [], [0, 1, 2]  # A remark, such as 'x y z in metres'.
    if names and (len(names) < width or (len(names) > width and not own)):
        raise ValueError(
            f'line {top}, {first[:60]!r}, has {width} columns, and its '
            f'heading names {len(names)}. {_ADVICE}'
        )
    if above and not names:
        _refuse_other_columns(above[-1], width)
    if not names and width > 3 and _may_be_ids(rows, delimiter, width):
        raise ValueError(
            f'line {top}, {first[:60]!r}, begins with a whole number, which '
            f'may be an id or half a decimal. {_ADVICE}'
        )
    with suppress(ValueError):  # NumPy reads a regular table much faster.
        mark = None if delimiter == ' ' else delimiter
        return np.loadtxt(
            rows, delimiter=mark, usecols=columns, ndmin=2, quotechar='"'
        )
    values = list[float]()
    for number, row in body:
        try:
            values += _point(row, delimiter, columns, len(names))
        except (IndexError, ValueError):
            raise ValueError(
                f'line {number}, {row[:60]!r}, does not hold x, y and z with '
                f'one {delimiter!r} between its columns'
            ) from None
    return np.reshape(values, (-1, 3))


def _delimiter(row: str, preferred: str) -> str:
    """Choose the first mark that parts three numbers. A comma comes last."""
    for mark in f'{preferred}\t; ,':
        cells = _cells(row.lower(), mark)
        if sum(bool(_NUMERIC_CELL.fullmatch(x)) for x in cells) > 2:
            return mark
    return delimiter_of(row) or ' '


def _cells(row: str, delimiter: str) -> list[str]:
    """Split a row, without its empty cells at the end."""
    if delimiter == ' ':
        row = re.sub('[ \t]+', ' ', row).lstrip()
    return split_cells(row.rstrip(f'{delimiter} '), delimiter)


def _point(
    row: str, delimiter: str, columns: list[int], headings: int
) -> list[float]:
    cells = _cells(row, delimiter)
    if len(cells) > headings > 0:
        raise ValueError
    # An empty cell is a missing value, but bare tabs may only align numbers.
    missing = 'nan' if headings or delimiter != '\t' else ''
    point = [cells[i] or missing for i in columns]
    if '.' not in ''.join(point):  # Else a comma marks thousands.
        point = [x.replace(',', '.') for x in point]
    return [*map(float, point)]


def _heading(line: str) -> tuple[list[str], str]:
    """Return the columns' names, and their delimiter unless it is a space."""
    # Units, in brackets, are dropped.
    text = re.sub(r"'| *[(\[].*?[)\]]", '', line.lstrip('#/ ').lower())
    return split_cells(text, delimiter_of(text) or ' '), delimiter_of(text)


def _refuse_other_columns(line: str, width: int) -> None:
    """Without x, y and z, no heading may speak against the first three."""
    names, delimiter = _heading(line)
    if len(names) == width and (delimiter or not _SKIPPED.match(line)):
        for name in filter(_NO_AXIS.match, names[:3]):
            raise ValueError(
                f'in the line {line[:60]!r}, {name!r} is no coordinate. Name '
                'the columns of the coordinates x, y and z'
            )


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


def _may_be_ids(rows: Sequence[str], delimiter: str, width: int) -> bool:
    """Whether the first column may count rows, or hold halves of decimals."""

    def column(index: int) -> Iterator[str]:
        table = (_cells(row, delimiter) for row in rows)
        return (cells[index] for cells in table if cells[index:])

    with suppress(ValueError):  # NumPy saves ids as 0.0, 1.0 and so on.
        steps = pairwise(float(x.replace(',', '.')) for x in column(0))
        if rows[2:] and all(a % 1 == 0 and b == a + 1 for a, b in steps):
            return True
    first, second = (
        all(re.fullmatch(r'[-+]?\d+', x) for x in column(i)) for i in range(2)
    )
    if not (first and second):
        return first
    is_counting = all(a < b for a, b in pairwise(map(int, column(0))))
    return is_counting or (delimiter == ',' and width == 6)
