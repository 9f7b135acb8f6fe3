"""The points of a text file, by its columns' headings where it has any."""

import re
from pathlib import Path

import numpy as np

from .text import delimiter_of, read_lines, split_rows

_SKIPPED = re.compile(r'\s*(#|//|[\s,;]*$)')
_NUMBER = re.compile(r'(?<![^\s,;"\'])[-+]?(?:\.?\d|nan|inf)', re.I)
_SEPARATOR = re.compile(r'\s*[,;]\s*|\s+')
_DECIMAL_COMMAS = re.compile(r'\d,\d.*[\s;].*\d|\d[\s;].*\d,\d')
_AXES = 'x|easting', 'y|northing', 'z|elevation'
_POSITION = r'(p|pos|position|coord|coordinate|point|loc|location)'


def read_table(path: Path) -> np.ndarray:
    """Return (N, 3) points, or raise a ValueError that names the line."""
    lines = dict(read_lines(path))
    rows = {n: x for n, x in lines.items() if not _SKIPPED.match(x)}
    top = next((n for n in rows if len(_NUMBER.findall(rows[n])) > 2), None)
    if top is None:
        raise ValueError('no line holds three numbers')
    rows = {n: x.rstrip(',;') for n, x in rows.items() if n >= top}
    names, is_delimited = _heading([x for n, x in lines.items() if n < top])
    table = _split([*rows.values()], len(names) if is_delimited else 0)
    width = len(table[0])
    if not is_delimited:  # A word such as FIELDS may come first.
        names = names[-width:]
    if len(names) < width > 3 and _may_be_ids(table, ',' in rows[top]):
        raise ValueError(
            f'line {top}, {rows[top][:60]!r}, begins with a whole number, '
            'which may be an id or half a decimal. Put a line above that '
            'names every column, with x, y and z among them'
        )
    columns, values = _axes(names) or [0, 1, 2], list[float]()
    for (number, line), cells in zip(rows.items(), table, strict=True):
        try:
            values += [float(cells[i] or 'nan') for i in columns]
        except (IndexError, ValueError):
            raise ValueError(
                f'line {number}, {line[:60]!r}, does not hold x, y and z'
            ) from None
    return np.reshape(values, (-1, 3))


def _heading(lines: list[str]) -> tuple[list[str], bool]:
    """Return the columns' names, and whether a delimiter parts them."""
    for line in reversed(lines):
        # Units, in brackets, are dropped.
        text = re.sub(r"'| *[(\[].*?[)\]]", '', line.lstrip('#/ ').lower())
        delimiter = delimiter_of(text)
        (names,) = split_rows([text], delimiter or ' ')
        if _axes(names):
            return names, bool(delimiter)
    return [], False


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


def _split(rows: list[str], columns: int) -> list[list[str]]:
    """Read CSV, or else bare numbers with any separators between them."""
    rows = [x.replace("'", '') for x in rows]
    if (columns or '"' in rows[0]) and (delimiter := delimiter_of(rows[0])):
        table = split_rows(rows, delimiter)
        is_aligned = '' in table[0] and len(table[0]) > columns > 0  # By tabs.
        if len(table[0]) > 2 and not is_aligned:
            return [[x.replace(',', '.') for x in cells] for cells in table]
    rows = [x.partition('#')[0].replace('"', '').strip() for x in rows]
    has_points = any('.' in x or ', ' in x for x in rows)
    if not has_points and any(map(_DECIMAL_COMMAS.search, rows[:20])):
        rows = [x.replace(',', '.') for x in rows]
    return [*map(_SEPARATOR.split, rows)]


def _may_be_ids(table: list[list[str]], has_commas: bool) -> bool:
    """Whether the first column may count rows, or hold halves of decimals."""
    first, second = (
        all(re.fullmatch(r'[-+]?\d+', row[i]) for row in table if row[i:])
        for i in range(2)
    )
    if not (first and second):
        return first
    is_counting = all(np.diff([int(row[0]) for row in table]) > 0)
    return is_counting or (has_commas and len(table[0]) == 6)
