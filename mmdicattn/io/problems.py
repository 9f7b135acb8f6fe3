"""Reporting what is wrong with a user's files."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

MAX_LISTED = 20


class BadData(ValueError):
    """An error whose message names the file, the cause and the remedy."""


class LimitExceeded(BadData):
    """A file so large that no other decoder should try it either."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Raise any error in decoding an image as BadData."""
    try:
        yield
    except (BadData, MemoryError):
        raise
    except FileNotFoundError:
        raise BadData(f'{path} is missing. Add it.') from None
    except Exception as error:  # A decoder can raise anything.
        cause = str(error.__cause__ or error).rstrip('.')
        raise BadData(
            f'{path} cannot be read as an image: {cause}. Copy or save it '
            'again, or remove it.'
        ) from error


@contextmanager
def catch_bad_data(report: Callable[[str], None]) -> Iterator[None]:
    """Report a bad file and carry on, so that one pass finds them all."""
    try:
        yield
    except BadData as error:
        report(str(error))


def raise_problems(problems: Sequence[str], heading: str = '') -> None:
    """Raise one error that lists the problems, if there are any."""
    if len(problems) == 1 and not heading:
        raise BadData(problems[0])
    if problems:
        heading = heading or f'The data has {len(problems)} problems:'
        lines = [heading, *problems[:MAX_LISTED]]
        if len(problems) > MAX_LISTED:
            lines.append(f'And {len(problems) - MAX_LISTED} more.')
        raise BadData('\n  '.join(lines))


def abbreviate(items: Sequence[object], most: int = 6) -> str:
    """List the first items and count the rest, as in 'a, b and 3 more'."""
    text = ', '.join(map(str, items[:most]))
    return f'{text} and {len(items) - most} more' if items[most:] else text
