"""The configs that travel with the package, found by name."""

import difflib
from collections.abc import Iterable
from pathlib import Path

SHIPPED = Path(__file__).parent / '.mim' / 'configs'
if not SHIPPED.is_dir():  # Git has checked the link out as a text file.
    SHIPPED = Path(__file__).parents[1] / 'configs'


def find_shipped(name: str) -> Path:
    """Find a file by its path below ``configs/``, with or without .py."""
    wanted = Path(name).as_posix().removeprefix('configs/').removesuffix('.py')
    files = {
        path.relative_to(SHIPPED).with_suffix('').as_posix(): path
        for path in SHIPPED.rglob('*.py')
    }
    if wanted in files:
        return files[wanted]
    in_a_folder = [key for key in files if key.endswith(f'/{wanted}')]
    hint = suggest(wanted, in_a_folder) or suggest(wanted, files)
    raise FileNotFoundError(
        f'There is no config file {name}.{hint} The shipped configs are in '
        f'{SHIPPED.resolve()}.'
    )


def suggest(word: str, known: Iterable[str]) -> str:
    close = difflib.get_close_matches(word, list(known), n=1)
    return f' Did you mean {close[0]}?' if close else ''
