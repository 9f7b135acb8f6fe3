"""Writing outputs whole or not at all."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def staged(folder: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose files move to ``folder`` on success.

    Entering it first shows at once whether ``folder`` can be written.
    """
    folder = folder.absolute()
    nearest = next(path for path in (folder, *folder.parents) if path.exists())
    if not nearest.is_dir():
        raise ValueError(f'Cannot write to {folder}: {nearest} is a file.')
    # On the same disk, so that each move is atomic.
    with tempfile.TemporaryDirectory(prefix='.partial-', dir=nearest) as name:
        yield Path(name)
        folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(Path(name).iterdir()):
            path.replace(folder / path.name)
