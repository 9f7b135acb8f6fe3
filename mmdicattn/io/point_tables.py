"""The points of a text file, by its columns' headings where it has any."""

import re
from pathlib import Path

import numpy as np

from .text import read_lines, split_cells

_COMMENTS = '#', '//'
_NUMBER = re.compile(r'[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf)', re.I)
# The words of a heading that name each axis, and those that rule it out.
_AXES = {'x', 'easting'}, {'y', 'northing'}, {'z', 'elevation'}
_NOT_A_POSITION = {'n', 'normal', 'normals', 'velocity', 'scale'}
_ADVICE = 'Put a line above that names the columns, with x, y and z among them'


def read_table(path: Path) -> np.ndarray:
    """Return (N, 3) points, or raise a ValueError that names the line."""
    lines = read_lines(path)
    start, delimiter = _first_row(lines)
    heading = _heading([line for _, line in lines[:start]], delimiter)
    rows = [
        (number, line, cells)
        for number, line in lines[start:]
        if not line.startswith(_COMMENTS)
        and any(cells := split_cells(line, delimiter))
    ]
    width, columns = heading or (None, [0, 1, 2])
    points = []
    for number, line, cells in rows:
        try:
            if width and any(cells[width:]):
                raise ValueError
            texts = (cells[i].replace(',', '.') or 'nan' for i in columns)
            points.append([*map(float, texts)])
        except (IndexError, ValueError):
            raise ValueError(
                f'line {number}, {line[:60]!r}, does not hold x, y and z in '
                'the columns where they should be'
            ) from None
    array, (number, line, cells) = np.array(points), rows[0]
    if not heading and any(cells[3:]) and _may_be_ids(array, delimiter):
        raise ValueError(
            f'line {number}, {line[:60]!r}, begins with a whole number, which '
            f'may be an id or half a decimal. {_ADVICE}'
        )
    return array


def _first_row(lines: list[tuple[int, str]]) -> tuple[int, str]:
    """Find the first line with three numbers, and what separates them."""
    for index, (_, line) in enumerate(lines):
        # Commas come last, as they may be decimal points.
        for delimiter in () if line.startswith(_COMMENTS) else '\t; ,':
            cells = split_cells(line, delimiter)
            numbers = sum(bool(_NUMBER.fullmatch(x)) for x in cells)
            if numbers > 2 or (numbers == 2 and '' in cells[:3]):
                return index, delimiter
    raise ValueError('no line holds three numbers')


def _heading(lines: list[str], delimiter: str) -> tuple[int, list[int]] | None:
    """Return the number of columns, and those of x, y and z."""
    for line in reversed(lines):
        text = line.lstrip('#/ ')
        own = next((x for x in f'{delimiter},;\t' if x in text), ' ')
        # Between spaces, a unit in brackets would count as a column.
        names = split_cells(re.sub(r' *[(\[].*?[)\]]', '', text), own)
        found = [_columns_of(axis, names) for axis in _AXES]
        if any(columns[1:] for columns in found) and all(found):
            raise ValueError(f'several columns of {line[:60]!r} name one axis')
        if all(found):
            return len(names), [columns[0] for columns in found]
    return None


def _columns_of(axis: set[str], names: list[str]) -> list[int]:
    """Prefer a column named 'x' to those such as 'pos_x' or 'PosX'."""
    words = [
        {x.lower() for x in re.findall('[A-Z]?[a-z]+|[A-Z]+', name)}
        for name in names
    ]
    named = [i for i, x in enumerate(words) if x & axis]
    exact = [i for i in named if words[i] <= axis]
    return exact or [i for i in named if not words[i] & _NOT_A_POSITION]


def _may_be_ids(points: np.ndarray, delimiter: str) -> bool:
    """Whole numbers are coordinates only on a grid, where they repeat."""
    is_whole = (np.nan_to_num(points) % 1 == 0).all(0)
    repeats = len(np.unique(points[:, 0])) < len(points)
    is_grid = is_whole.all() and repeats and delimiter != ','
    return is_whole[0] and not is_grid
