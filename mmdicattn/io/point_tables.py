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
_WORD = re.compile(r'[^\W\d]{2}|"')
_SEPARATOR = re.compile(r'\s*[,;]\s*|\s+', re.ASCII)
_DECIMAL_COMMAS = re.compile(r'\d,\d.*[\s;].*\d|\d"?[\s;].*\d,\d')
_AXES = 'x|easting|points.0', 'y|northing|points.1', 'z|elevation|points.2'
_NO_AXIS = re.compile(
    r'(\w+[ _])?(id|idx|index|time(stamp)?|label|class|intensity)$'
    r'|normals?[\W_]?[xyz012]$'
)
# pandas heads columns that have no names with their numbers.
_NUMBERED = re.compile(r'([,;\t]?)0([,;\t])1[,;\t]2(([,;\t]\d+)*)')
_POSITION = r'(p|pos|position|coord|coordinate|point|loc|location)'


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
    names, delimiter = next(headings, ([], ''))
    width = len(next(_split(rows, delimiter, names)))
    if not delimiter:  # A word such as FIELDS may come first.
        has_lost = any(map(_NO_AXIS.match, names[:-width]))
        names = [] if has_lost else names[-width:]
    if above and not names:
        _refuse_other_columns(above[-1], width)
    if len(names) < width > 3 and _may_be_ids(rows, width):
        raise ValueError(
            f'line {top}, {first[:60]!r}, begins with a whole number, which '
            'may be an id or half a decimal. Put a line above that names '
            'every column in one word, with x, y and z among them'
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
            point = [cells[i] or 'nan' for i in columns]
            if '.' not in ''.join(point):  # Else a comma marks thousands.
                point = [x.replace(',', '.') for x in point]
            values += map(float, point)
        except (IndexError, ValueError):
            raise ValueError(
                f'line {number}, {row[:60]!r}, does not hold x, y and z'
            ) from None
    return np.reshape(values, (-1, 3))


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


def _split(
    rows: Sequence[str], delimiter: str = '', names: Sequence[str] = ()
) -> Iterator[list[str]]:
    """Parse a table as CSV, and split bare numbers at any separator."""
    texts = (x.partition(' #')[0].replace("'", '').rstrip(',;') for x in rows)
    first = split_cells(rows[0], delimiter) if delimiter else []
    is_table = len(first) == len(names) or _WORD.search(rows[0])
    if len(first) > 2 and is_table:
        return (split_cells(x, delimiter) for x in texts)
    has_points = any('.' in x or ', ' in x for x in rows)
    if not has_points and any(map(_DECIMAL_COMMAS.search, rows[:20])):
        texts = (x.replace(',', '.') for x in texts)
    return (_SEPARATOR.split(x.replace('"', '').strip()) for x in texts)


def _may_be_ids(rows: Sequence[str], width: int) -> bool:
    """Whether the first column may count rows, or hold halves of decimals."""
    with suppress(ValueError):  # NumPy saves ids as 0.0, 1.0 and so on.
        steps = pairwise(float(x[0]) for x in _split(rows))
        if rows[2:] and all(a % 1 == 0 and b == a + 1 for a, b in steps):
            return True
    first, second = (
        all(re.fullmatch(r'[-+]?\d+', x[i]) for x in _split(rows) if x[i:])
        for i in range(2)
    )
    if not (first and second):
        return first
    is_counting = all(np.diff([int(x[0]) for x in _split(rows)]) > 0)
    return is_counting or (',' in rows[0] and width == 6)
