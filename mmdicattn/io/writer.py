"""The one writer: files appear whole, and none of the user's is replaced.

A file is written under a hidden name, and renamed once it is complete. A
``Writer`` also records a hash of each file in a hidden folder beside the
outputs, by which the same call later knows the files that are still its own.
"""

import errno
import filecmp
import hashlib
import os
import platform
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from secrets import token_hex
from typing import Any

from .problems import BadData

RECORD = '.mmdicattn-outputs'
_PARTIAL = re.compile(r'\..*\.(\w{8})-(\d{1,9})-\w{8}\.partial', re.DOTALL)
_ABANDONED_AFTER = 2 * 86400  # Seconds, for a job on another machine.
_MIB = 2**20


@contextmanager
def atomic_file(path: str | Path) -> Iterator[Path]:
    """Yield a hidden name to write under, which becomes ``path`` on success.

    It replaces whatever is there, so it is for files that are ours by
    construction, such as a cache. The name ends in ``.partial``: tell a
    library that goes by the suffix which format to write.

    Raises:
        OSError: If the file cannot be written. It names ``path``.
    """
    path = Path(path)
    _remove_leftovers(path.parent)
    with _partial_file(path) as partial:
        yield partial
        _sync(partial)
        partial.replace(path)
    with suppress(OSError):  # Not every file system can sync a folder.
        _sync(path.parent)


class Writer:
    """Writes a command's outputs, and replaces only the same call's own.

    Two calls are the same if their command, inputs and settings are.

    Args:
        command: The command's name.
        inputs: What it reads. A file counts by its content, and is never
            replaced. A folder or a URL counts by its name.
        settings: All else that decides the outputs. It counts by its repr.
        overwrite: Whether to replace any file but an input.
        data: Inputs that are too many to read twice. Each counts by its
            name, size and time of change.
        listed: Gives more files that are never replaced, such as another
            split's. It is called only if an output's name is taken.

    Attributes:
        root: The folder whose record serves all outputs below it. Without
            one, each output is recorded in its own folder.
    """

    def __init__(
        self,
        command: str,
        inputs: Iterable[str | Path],
        settings: object = None,
        overwrite: bool = False,
        *,
        data: Iterable[str | Path] = (),
        listed: Callable[[], Iterable[str | Path]] = tuple,
    ) -> None:
        self.root: Path | None = None
        self._command, self._overwrite = command, overwrite
        inputs, data = (
            [*map(os.path.expanduser, inputs)],
            sorted(data, key=str),
        )
        self._inputs, self._listed = [*inputs, *data], listed
        self._call = _hash(
            command, [*map(_identity, inputs)], [*map(_state, data)], settings
        )
        self._input_inodes: set[tuple[int, int] | None] | None = None
        self._sources: dict[Path, Path] = {}
        self._source_hashes: dict[Path, str] = {}
        self._entries: set[bytes] = set()
        self._bytes_read: dict[Path, int] = {}
        self._journal = f'{self._call}.{token_hex(4)}'
        self._cleaned: set[Path] = set()

    def made_from(self, source: Path, *paths: Path) -> None:
        """Count ``source`` among the inputs of these outputs alone."""
        self._sources.update(dict.fromkeys(paths, source))

    def is_own(self, path: str | Path) -> bool:
        """Whether the same call wrote the file, and it is unchanged since."""
        path = Path(path)
        if path.is_symlink() or not path.is_file():
            return False
        journals = self._journals(self._record_folder(path))
        with suppress(OSError):
            if (entry := self._entry(path, path)) not in self._entries:
                self._read(journals)
            return entry in self._entries
        return False

    def may_replace(self, path: str | Path) -> bool:
        """Whether ``path`` is free, or holds a file that may be replaced."""
        if not os.path.lexists(path):
            return True
        if self._overwrite and not _is_special(path):
            return self.is_own(path) or not self._is_input(path)
        return self.is_own(path)

    def claim(self, *paths: str | Path) -> None:
        """Check, before any work, that each of the files can be written.

        Raises:
            ValueError: If one is taken. It names the file.
            OSError: If a folder cannot be written to.
        """
        if taken := [Path(x) for x in paths if not self.may_replace(x)]:
            raise BadData(self._refusal(taken))
        for folder in {Path(path).parent for path in paths}:
            _check_writable(folder)

    def default_file(self, path: Path) -> Path:
        """Return ``a.png``, or if it is taken ``a_2.png``, and so on."""
        return _announce(path, next(filter(self.may_replace, _numbered(path))))

    def default_folder(
        self,
        folder: str | Path,
        outputs: Callable[[Path], Iterable[Path]],
    ) -> Path:
        """Return ``folder``, or if it is taken ``folder_2``, and so on.

        A folder is taken if it holds files and the same call has not written
        to it, or if one of its ``outputs`` may not be replaced. The call's
        own folder comes before a free one. The result becomes ``root``.
        """
        folder = Path(folder)
        own = [x for x in default_folders(folder) if any(self._journals(x))]
        free = next(filter(_is_vacant, _numbered(folder, suffix='')))
        for path in [folder] if self._overwrite else own:
            self.root = path
            if all(map(self.may_replace, outputs(path))):
                return _announce(folder, path)
        self.root = free
        return _announce(folder, free)

    @contextmanager
    def file(self, path: str | Path) -> Iterator[Path]:
        """As ``atomic_file``, but check the name again, and record it."""
        path = Path(path)
        self._clean(path.parent)
        with _partial_file(path) as partial:
            yield partial
            self._publish({partial: path})

    @contextmanager
    def files(self, folder: str | Path) -> Iterator[Path]:
        """Yield a scratch folder, whose files move to ``folder`` on success.

        It is for files that belong together, and for libraries that choose
        names or formats themselves.
        """
        folder = Path(folder)
        _check_writable(folder)
        nearest = _nearest_existing(folder)  # So each move is on one disk.
        self._clean(nearest)
        scratch = _partial_name(nearest / self._command)
        try:
            scratch.mkdir()
            yield scratch
            found = sorted(x for x in scratch.rglob('*') if x.is_file())
            self._publish({x: folder / x.relative_to(scratch) for x in found})
        except (OSError, RuntimeError) as error:
            largest = max(scratch.rglob('*'), key=_size, default=scratch)
            cause = _probe(largest if largest.is_file() else scratch / 'probe')
            # The block may hold other work, with errors of its own.
            if not cause and scratch.name not in str(error):
                raise
            path = folder / largest.relative_to(scratch)
            raise _not_written(path, cause or error) from error
        finally:
            shutil.rmtree(scratch, ignore_errors=True)

    def remove(self, path: str | Path) -> None:
        """Delete a stale output, which counts as replacing it."""
        if not self.may_replace(path):
            raise ValueError(self._refusal([Path(path)]))
        Path(path).unlink(missing_ok=True)

    def _publish(self, moves: dict[Path, Path]) -> None:
        barred = {k: v for k, v in moves.items() if not self.may_replace(v)}
        if taken := [v for k, v in barred.items() if not _is_equal(k, v)]:
            # The work is done, so it is kept under names that are free.
            for partial, path in moves.items():
                free = (x for x in _numbered(path) if not os.path.lexists(x))
                path.parent.mkdir(parents=True, exist_ok=True)
                moves[partial] = partial.replace(next(free))
            raise ValueError(
                f'Something else has written {taken[0]} meanwhile, so it is '
                f'kept. The new output is {_some([*moves.values()])}.'
            )
        for partial, path in moves.items():
            # Syncing thousands of small new files would take minutes.
            if path.exists() or _size(partial) >= _MIB:
                _sync(partial)
            path.parent.mkdir(parents=True, exist_ok=True)
            # The entry comes first, so that a kill leaves no file without one.
            self._record(path, self._entry(path, partial))
        for partial, path in moves.items():
            if partial not in barred:  # Else it has that content already.
                with suppress(OSError):
                    shutil.copymode(path, partial)
                partial.replace(path)

    def _refusal(self, taken: list[Path]) -> str:
        for path in taken:
            if _is_special(path):
                return f'{path} exists, and is not a file. Write elsewhere.'
            if self._is_input(path):
                return (
                    f'{path} is an input of {self._command}, and is never '
                    'replaced. Write elsewhere.'
                )
        return (
            f'{_some(taken)} would be replaced, but {self._command} did not '
            'write it from these inputs and options, or it has changed since. '
            'Write elsewhere, or pass --overwrite.'
        )

    def _is_input(self, path: str | Path) -> bool:
        """Compare inodes, which sees through symbolic and hard links."""
        if self._input_inodes is None:
            inputs = *self._inputs, *self._sources.values(), *self._listed()
            self._input_inodes = set(map(_inode, inputs)) - {None}
        return _inode(path) in self._input_inodes

    def _record_folder(self, path: Path) -> Path:
        if self.root is not None and path.is_relative_to(self.root):
            return self.root
        return path.parent

    def _entry(self, path: Path, content: Path) -> bytes:
        source = self._sources.get(path)
        if source and source not in self._source_hashes:
            self._source_hashes[source] = _identity(source)
        return _hash(
            path.relative_to(self._record_folder(path)).as_posix(),
            source and self._source_hashes[source],
            _file_hash(content),
        ).encode()

    def _journals(self, folder: Path) -> Iterator[Path]:
        """Each writer appends to a file of its own, so none needs a lock."""
        with suppress(OSError):
            yield from (folder / RECORD).glob(f'{self._call}.*')

    def _read(self, journals: Iterable[Path]) -> None:
        for journal in journals:
            with journal.open('rb') as file:
                start = file.seek(self._bytes_read.get(journal, 0))
                lines = file.read().rpartition(b'\n')[0]
            self._entries.update(lines.split())
            self._bytes_read[journal] = start + len(lines)

    def _record(self, path: Path, entry: bytes) -> None:
        record = self._record_folder(path) / RECORD
        record.mkdir(exist_ok=True)
        with (record / self._journal).open('ab') as file:
            file.write(entry + b'\n')

    def _clean(self, folder: Path) -> None:
        if folder not in self._cleaned:
            self._cleaned.add(folder)
            _remove_leftovers(folder)


def default_folders(folder: str | Path) -> list[Path]:
    """List those of ``folder``, ``folder_2`` and so on that exist."""
    folder = Path(folder)
    name = re.compile(re.escape(folder.name) + r'(_\d+)?')
    return sorted(x for x in folder.parent.glob('*') if name.fullmatch(x.name))


def disk_usage(folder: Path) -> Any:
    """As ``shutil.disk_usage``, for a folder that may not exist yet."""
    return shutil.disk_usage(_nearest_existing(folder))


@contextmanager
def _partial_file(path: Path) -> Iterator[Path]:
    partial = _partial_name(path)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield partial
    except (OSError, RuntimeError) as error:
        is_known = isinstance(error, OSError) and error.errno
        cause = error if is_known else _probe(partial) or error
        raise _not_written(path, cause) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _partial_name(path: Path) -> Path:
    name = os.fsencode(path.name)[:200].decode(errors='ignore')
    owner = f'{_machine()}-{os.getpid()}-{token_hex(4)}'
    return path.with_name(f'.{name}.{owner}.partial')


def _probe(partial: Path) -> OSError | None:
    """Write some more, as torch and GDAL do not say why they could not."""
    try:
        with partial.open('ab') as file:
            file.write(os.urandom(_MIB))
    except OSError as error:
        return error
    return None


def _not_written(path: Path, cause: Exception) -> OSError:
    reason = getattr(cause, 'strerror', None) or cause
    number = getattr(cause, 'errno', None) or errno.EIO
    return OSError(number, f'{reason}. Not written', str(path))


def _remove_leftovers(folder: Path) -> None:
    """Delete the partial files of jobs that were killed."""
    for path in folder.glob('.*.partial'):
        with suppress(OSError):
            if not _is_abandoned(path):
                continue
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


def _is_abandoned(path: Path) -> bool:
    if not (match := _PARTIAL.fullmatch(path.name)):
        return False
    if match[1] != _machine() or os.name != 'posix':
        changed = max(x.stat().st_mtime for x in (path, *path.rglob('*')))
        return time.time() - changed > _ABANDONED_AFTER
    try:
        os.kill(int(match[2]), 0)  # Signal 0 only asks if the process exists.
    except ProcessLookupError:
        return True
    return False


def _machine() -> str:
    """Name the host, or the container, in which process ids hold."""
    return _hash(platform.node(), _inode('/proc/self/ns/pid'))[:8]


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY if path.is_dir() else os.O_RDWR)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _check_writable(folder: Path) -> None:
    nearest = _nearest_existing(folder)
    if not nearest.is_dir():
        raise BadData(f'Cannot write to {folder}: {nearest} is a file.')
    try:
        tempfile.TemporaryFile(prefix='.', dir=nearest).close()
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(folder)) from None


def _nearest_existing(folder: Path) -> Path:
    folder = folder.absolute()
    return next(filter(os.path.lexists, (folder, *folder.parents)))


def _numbered(path: Path, suffix: str | None = None) -> Iterator[Path]:
    suffix = path.suffix if suffix is None else suffix
    yield path
    for number in count(2):
        stem = path.name.removesuffix(suffix)
        yield path.with_name(f'{stem}_{number}{suffix}')


def _announce(default: Path, chosen: Path) -> Path:
    if chosen != default:
        print(f'Writing to {chosen}, as {default} was taken.', file=sys.stderr)
    return chosen


def _is_vacant(folder: Path) -> bool:
    """Whether the folder is absent, or holds only what we hide there."""
    if not folder.is_dir():
        return not os.path.lexists(folder)
    return all(x == RECORD or _PARTIAL.match(x) for x in os.listdir(folder))


def _is_special(path: str | Path) -> bool:
    return os.path.exists(path) and not os.path.isfile(path)


def _is_equal(first: Path, second: Path) -> bool:
    return second.is_file() and filecmp.cmp(first, second, shallow=False)


def _inode(path: str | Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = os.stat(path)
        return status.st_dev, status.st_ino
    return None


def _size(path: Path) -> int:
    return path.stat().st_size if path.is_file() else -1


def _some(paths: list[Path]) -> str:
    more = f' (and {len(paths) - 1:,} more)' if paths[1:] else ''
    return f'{paths[0]}{more}'


def _identity(path: str | Path) -> str:
    if os.path.isfile(path):
        with suppress(OSError):  # The command reports an unreadable file.
            return _file_hash(path)
    return os.path.realpath(path) if os.path.exists(path) else str(path)


def _state(path: str | Path) -> object:
    with suppress(OSError):
        status = os.stat(path)
        return os.path.abspath(path), status.st_size, status.st_mtime_ns
    return str(path)


def _file_hash(path: str | Path) -> str:
    digest = hashlib.sha256()
    with open(path, 'rb') as file:
        while block := file.read(_MIB):
            digest.update(block)
    return digest.hexdigest()


def _hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:32]
