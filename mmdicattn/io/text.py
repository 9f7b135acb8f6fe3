"""Text files and tables, as editors and spreadsheets save them."""

import codecs
import csv
from collections.abc import Iterable
from pathlib import Path
from typing import Any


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


def split_rows(lines: Iterable[str], delimiter: str) -> list[list[str]]:
    """Parse each line alone, so that an open quote swallows no others."""
    options: Any = dict(delimiter=delimiter, skipinitialspace=True)
    rows = (next(csv.reader([line], **options)) for line in lines)
    return [[cell.strip() for cell in row] for row in rows]
