"""The points of a text file, by its columns' headings where it has any."""

import re
from pathlib import Path

import numpy as np

from .text import read_lines, split_cells

_COMMENTS = '#', '//'
_NUMBER = re.compile(r'[-+]?((\d+\.?|\d*[.,]\d+)(e[-+]?\d+)?|nan|inf)', re.I)
_AXES = 'x|easting', 'y|northing', 'z|elevation'
_POSITION = r'(p|pos|position|coord|coordinate|point|loc|location)'


def read_table(path: Path) -> np.ndarray:
    """Return (N, 3) points, or raise a ValueError that names the line."""
    lines = read_lines(path)
    start, delimiter = _first_row(lines)
    rows = [
        (number, line, cells)
        for number, line in lines[start:]
        if not line.lstrip().startswith(_COMMENTS)
        and any(cells := _cells(line, delimiter))
    ]
    number, line, cells = rows[0]
    width = max(i for i, cell in enumerate(cells) if cell) + 1
    columns, named = _heading(lines[:start], delimiter, width)
    if named < width > 3 and _may_be_ids([x[2] for x in rows], delimiter):
        raise ValueError(
            f'line {number}, {line[:60]!r}, begins with a whole number, which '
            'may be an id or half a decimal. Put a line above that names '
            'every column, with x, y and z among them'
        )
    return np.array([_point(*row, columns) for row in rows])


def _cells(line: str, delimiter: str) -> list[str]:
    """Split a line, without its comment or any single quotes."""
    line = re.sub(r'(?<=\d)\s*#.*', '', line).rstrip('; ')
    return [cell.strip("'") for cell in split_cells(line, delimiter)]


def _first_row(lines: list[tuple[int, str]]) -> tuple[int, str]:
    """Find the first line with three numbers, and what separates them."""
    for index, (_, line) in enumerate(lines):
        # Commas come last, as they may be decimal points.
        for delimiter in (
            () if line.lstrip().startswith(_COMMENTS) else ' \t;,'
        ):
            cells = _cells(line, delimiter)
            numbers = sum(bool(_NUMBER.fullmatch(x)) for x in cells)
            # Between tabs, a name may hold spaces.
            is_other = {',', ';'} & {*cells} or (
                '\t' in line and numbers < len(cells)
            )
            if numbers > 2 and not (delimiter == ' ' and is_other):
                return index, delimiter
    raise ValueError('no line holds three numbers')


def _heading(
    lines: list[tuple[int, str]], delimiter: str, width: int
) -> tuple[list[int], int]:
    """Return the columns of x, y and z, and how many columns have names."""
    for _, line in reversed(lines):
        text = re.sub(r' *[(\[].*?[)\]]', '', line.lstrip('#/ '))  # No units.
        own = next(
            (x for x in f'{delimiter},;\t'.strip(' ') if x in text), ' '
        )
        names = [name.lower() for name in _cells(text, own)]
        if own == ' ':  # A word such as FIELDS may come first.
            names = names[-width:]
        if all(found := [_columns_of(axis, names) for axis in _AXES]):
            if any(columns[1:] for columns in found):
                raise ValueError(
                    f'several columns of {line[:60]!r} name one axis'
                )
            return [columns[0] for columns in found], len(names)
    return [0, 1, 2], 0


def _columns_of(axis: str, names: list[str]) -> list[int]:
    """Prefer a column named 'x' to those such as 'pos_x' or 'Easting'."""
    if axis[0] in names:
        return [names.index(axis[0])]
    pattern = rf'({_POSITION}[\W_]?)?({axis})([\W_]?({_POSITION}|m|mm))?'
    return [i for i, name in enumerate(names) if re.fullmatch(pattern, name)]


def _may_be_ids(rows: list[list[str]], delimiter: str) -> bool:
    """Whether the first column may count rows, or hold halves of decimals."""
    first, second = (
        all(re.fullmatch(r'[-+]?\d+', cells[i]) for cells in rows if cells[i:])
        for i in range(2)
    )
    if not (first and second):
        return first
    is_counting = all(np.diff([int(cells[0]) for cells in rows]) > 0)
    return is_counting or (delimiter == ',' and len(rows[0]) == 6)


def _point(
    number: int, line: str, cells: list[str], columns: list[int]
) -> list[float]:
    try:
        return [float(cells[i].replace(',', '.') or 'nan') for i in columns]
    except (IndexError, ValueError):
        raise ValueError(
            f'line {number}, {line[:60]!r}, does not hold x, y and z'
        ) from None
