"""Text files and tables, as editors and spreadsheets save them."""

import codecs
import csv
from pathlib import Path


def read_lines(path: Path) -> list[tuple[int, str]]:
    """Return the number and the text of each line that is not blank.

    Bytes that are not UTF-8 stay as they are in a file's name.
    """
    data = path.read_bytes()
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        text = data.decode('utf-16', 'replace')
    else:
        text = data.decode('utf-8-sig', 'surrogateescape')
    # A tab at the start of a line ends an empty cell.
    lines = enumerate((x.rstrip().lstrip(' ') for x in text.splitlines()), 1)
    return [(number, line) for number, line in lines if line]


def delimiter_of(line: str) -> str:
    """Commas come last, as they may be decimal points or part of a cell."""
    return next((mark for mark in '\t;,' if mark in line), '')


def split_cells(line: str, delimiter: str) -> list[str]:
    (cells,) = csv.reader([line], delimiter=delimiter, skipinitialspace=True)
    return [cell.strip() for cell in cells]
