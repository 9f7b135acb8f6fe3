"""Reading a checkpoint, and refusing one that is damaged or mismatched."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

from mmengine.runner import CheckpointLoader

from mmdicattn.compat.safe_loading import safe_loading
from mmdicattn.io.problems import abbreviate

from .formats import USE_SAVED_CONFIG, check_format


def read_checkpoint(path: str) -> dict[str, Any]:
    _verify_checksums(path)
    try:
        checkpoint = load_safely(path)
    except FileNotFoundError:
        raise missing_checkpoint(path) from None
    except (pickle.UnpicklingError, EOFError, OSError, RuntimeError) as error:
        lines = str(error).splitlines() or ['it is empty']
        # torch buries the cause under advice to turn safe loading off.
        cause = next((x for x in lines if 'Unsupported' in x), lines[0])
        raise ValueError(
            f'{path} is damaged, or holds more than weights and plain data: '
            f'{cause.split(". ")[0].strip()}. Copy or save it again.'
        ) from error
    if not isinstance(checkpoint, dict):
        raise ValueError(f'{path} holds no state dict. {USE_SAVED_CONFIG}')
    check_format(checkpoint, path)
    return checkpoint


def load_safely(path: str | Path) -> Any:
    with safe_loading():
        return CheckpointLoader.load_checkpoint(str(path), 'cpu', 'silent')


def is_intact(path: Path) -> bool:
    """Compare the file with its own checksums, which torch does not."""
    try:
        if not zipfile.is_zipfile(path):  # torch's older format has none.
            load_safely(path)
            return True
        with zipfile.ZipFile(path) as archive:
            has_sums = any(entry.CRC for entry in archive.infolist())
            return not (has_sums and archive.testzip())
    except Exception:  # A damaged file can raise anything.
        return False


def missing_checkpoint(path: str) -> FileNotFoundError:
    """Return an error that lists the checkpoints in the same folder."""
    folder = Path(path).expanduser().parent
    others = sorted(file.name for file in folder.glob('*.pth'))
    hint = f' Its folder has {abbreviate(others)}.' if others else ''
    return FileNotFoundError(f'There is no checkpoint {path}.{hint}')


def _verify_checksums(path: str) -> None:
    """torch would load a file with changed bytes."""
    file = Path(path).expanduser()
    if zipfile.is_zipfile(file) and not is_intact(file):
        raise ValueError(
            f'{path} is damaged: it fails its own checksums. Copy it again, '
            'or use an earlier one.'
        )
