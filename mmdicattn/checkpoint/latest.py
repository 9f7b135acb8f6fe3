"""Finding the checkpoint to resume from, also in a moved or damaged folder.

mmengine trusts the absolute path in ``last_checkpoint``, and without one it
starts from zero in silence.
"""

import logging
import re
from pathlib import Path

from mmengine.logging import print_log

from .reading import is_intact, load_safely

POINTER = 'last_checkpoint'
CHECKPOINT_NAME = re.compile(r'(iter_\d+|epoch_\d+|interrupted)\.pth')


def has_saved(work_dir: str) -> bool:
    """Whether a training has saved here. Starting weights do not count."""
    names = (path.name for path in _checkpoints(Path(work_dir)))
    return bool(last_saved(work_dir)) or any(map(CHECKPOINT_NAME.match, names))


def last_saved(work_dir: str) -> str:
    """Return the path that the pointer holds, or an empty string."""
    pointer = Path(work_dir, POINTER)
    text = pointer.read_text(errors='replace') if pointer.is_file() else ''
    return text.strip('\0 \r\n')


def find_latest(work_dir: str) -> str | None:
    """Return the latest intact checkpoint, or None if no run has saved."""
    last = last_saved(work_dir)
    if '://' in last:
        return last
    if not has_saved(work_dir):
        return None
    # Prefer this folder's files: in a copy, the pointer leads to the original.
    folder = Path(work_dir)
    if last and not _checkpoints(folder):
        folder = Path(last).parent
    if last and is_intact(named := folder / Path(last).name):
        return str(named)
    times = {x: time for x in _checkpoints(folder) if (time := _saved_at(x))}
    if not times:
        which = f': the last was {last}' if last else ''
        raise ValueError(
            f'A run has saved to {work_dir}, but no checkpoint of it is '
            f'intact{which}. Restore one, or train without --resume to start '
            'again.'
        )
    newest = max(times, key=times.__getitem__)
    _warn(f'{POINTER} names no intact file. Resuming from {newest}.')
    return str(newest)


def _checkpoints(folder: Path) -> list[Path]:
    """List the checkpoints, except the best ones, which hold no optimiser."""
    paths = sorted(folder.glob('*.pth'))
    return [x for x in paths if not x.name.startswith(('.', 'best_'))]


def _saved_at(path: Path) -> tuple[str, int] | None:
    """Return its time and step, or None if it cannot be resumed."""
    if not is_intact(path):
        _warn(f'{path} is damaged, and is skipped.')
        return None
    try:
        saved = load_safely(path)
        meta = saved['meta'] if 'message_hub' in saved else {}
        return meta['time'], meta['iter']
    except Exception:  # It is someone else's file.
        return None


def _warn(text: str) -> None:
    print_log(text, 'current', logging.WARNING)
