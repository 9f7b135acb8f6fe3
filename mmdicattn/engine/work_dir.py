"""Keeping the trainings that are started in one work folder apart."""

import filecmp
import os
import re
import shutil
import zipfile
from contextlib import suppress
from itertools import count
from pathlib import Path

from filelock import FileLock, Timeout
from mmengine import dist
from mmengine.config import Config
from mmengine.hooks import CheckpointHook
from mmengine.runner import BaseLoop, Runner
from mmengine.utils.misc import apply_to

from mmdicattn.checkpoint.latest import CHECKPOINT_NAME, POINTER, last_saved
from mmdicattn.compat.config_text import config_text, escape
from mmdicattn.compat.stock_runner import NeedsOurRunner
from mmdicattn.io.writer import Writer, atomic_file
from mmdicattn.ranks import on_first_rank
from mmdicattn.registry import HOOKS


@HOOKS.register_module()
class WorkDirHook(NeedsOurRunner):
    """Lock the work folder for a training, and write its config there.

    A training that does not resume from the folder's latest checkpoint first
    moves the checkpoints that it finds to ``earlier_run_N``. A test takes no
    lock, and writes its config only beside its log.

    Args:
        overwrite: Whether the config may replace a file of its name that no
            training wrote. Defaults to False.
    """

    # It runs after the hooks that read a checkpoint, before CheckpointHook.
    priority = 'LOW'

    def __init__(self, overwrite: bool = False) -> None:
        super().__init__()
        self.overwrite = overwrite
        self._lock: FileLock | None = None
        self._writer: Writer | None = None

    def before_run(self, runner: Runner) -> None:
        # Only a loop that is about to run has been built.
        if isinstance(runner._train_loop, BaseLoop):
            on_first_rank(lambda: self._claim(runner))

    def before_train(self, runner: Runner) -> None:
        dist.barrier()  # Every process has read its starting weights.
        on_first_rank(lambda: self._prepare(runner))

    def _prepare(self, runner: Runner) -> None:
        files = _saved_files(runner)
        if files and not _resumes_latest(runner, files):
            _move_aside(runner, files)
        elif other := next(filter(_is_weights_alone, files), None):
            raise ValueError(
                f"{other} has a checkpoint's name, so this run could replace "
                'it, but no training wrote it. Move or rename it.'
            )
        if self._writer is not None:
            with self._writer.file(_config_path(runner)) as path:
                path.write_text(config_text(runner.cfg), 'utf-8')

    def after_run(self, runner: Runner) -> None:
        if self._lock is not None:
            self._lock.release(force=True)
        self._lock = None

    def _claim(self, runner: Runner) -> None:
        self._acquire(runner)
        path = _config_path(runner)
        if _is_source(path, runner.cfg):
            return
        writer = Writer(
            'train', [], overwrite=self.overwrite or _is_dump(path)
        )
        # A resumed run does not need the file, as its log folder has a copy.
        if writer.may_replace(path) or not runner._resume:
            writer.claim(path)
            self._writer = writer

    def _acquire(self, runner: Runner) -> None:
        # The system frees the lock when its process dies, but would leave a
        # soft lock's marker. As a singleton, the lock also lets a program
        # train again after an exception.
        path = Path(runner.work_dir, '.training.lock').resolve()
        self._lock = FileLock(path, is_singleton=True, fallback_to_soft=False)
        try:
            self._lock.acquire(timeout=0)
        except Timeout:
            raise ValueError(
                f'Another training is running in {runner.work_dir}. Wait for '
                'it, stop it, or give this one another --work-dir.'
            ) from None
        except OSError as error:
            runner.logger.warning(
                f'{runner.work_dir} cannot be locked ({error}), so nothing '
                'keeps a second training out of it.'
            )


def _config_path(runner: Runner) -> Path:
    name = (
        Path(runner.cfg.filename or runner.timestamp).with_suffix('.py').name
    )
    return Path(runner.work_dir, name)


def _is_source(path: Path, cfg: Config) -> bool:
    """Whether the config was read from this file, or inherits from it."""
    # mmengine puts each file's name on a line above its text.
    names = {cfg.filename or '', *cfg.text.splitlines()}
    files = (x for x in names if x.endswith('.py') and os.path.isfile(x))
    return path.exists() and any(map(path.samefile, files))


def _is_dump(path: Path) -> bool:
    """Whether a Runner wrote it, which puts the same text beside its log."""
    copies = path.parent.glob('*/vis_data/config.py')
    return path.is_file() and any(filecmp.cmp(path, x, False) for x in copies)


def _is_weights_alone(path: Path) -> bool:
    """Whether a file is intact, and lacks the state that a Runner saves."""
    with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        pickles = [x for x in archive.namelist() if x.endswith('/data.pkl')]
        return any(b'message_hub' not in archive.read(x) for x in pickles)
    return False


def _saved_files(runner: Runner) -> list[Path]:
    """List the checkpoints that a run has left, and ``last_checkpoint``."""
    work_dir = Path(runner.work_dir)
    folders, patterns = {work_dir}, [f'(best_.+_)?{CHECKPOINT_NAME.pattern}']
    for hook in runner.hooks:
        if isinstance(hook, CheckpointHook):
            if hook.out_dir is not None:
                folders.add(Path(hook.out_dir, work_dir.name).absolute())
            fixed = re.split(r'{.*?}', hook.filename_tmpl)
            patterns.append('(best_.+)?' + r'\d+'.join(map(re.escape, fixed)))
    checkpoints = [
        path
        for folder in folders
        for path in sorted(folder.glob('*'))
        if re.fullmatch('|'.join(patterns), path.name)
    ]
    return [*checkpoints, *work_dir.glob(POINTER)]


def _loaded_file(runner: Runner, files: list[Path]) -> Path | None:
    """Return the one of the files that ``load_from`` names."""
    source = Path(runner._load_from or '').expanduser().resolve()
    return next((path for path in files if path.resolve() == source), None)


def _resumes_latest(runner: Runner, files: list[Path]) -> bool:
    """Whether this run resumes from the folder's latest checkpoint."""
    if not runner._resume:
        return False
    if runner._load_from is None:
        return runner.iter > 0
    source = _loaded_file(runner, files)
    latest = Path(last_saved(runner.work_dir)).name
    return source is not None and (source.name == latest or files == [source])


def _move_aside(runner: Runner, files: list[Path]) -> None:
    work_dir = Path(runner.work_dir)
    folders = {work_dir, *(path.parent for path in files)}
    names = (f'earlier_run_{n}' for n in count(1))
    name = next(n for n in names if not any((x / n).exists() for x in folders))
    for folder in folders:  # Each file stays on its own disk.
        (folder / name).mkdir()
    _copy_configs(work_dir, aside := work_dir / name)

    source = _loaded_file(runner, files)
    shared = []
    if source is not None and runner._resume:
        # Both runs need the checkpoint that is resumed, and its best ones.
        shared = [source.name, *_best_names(runner)]
    moved = {}
    latest = Path(last_saved(runner.work_dir)).name
    for path in files:
        target = path.parent / name / path.name
        if path.name in shared:
            shutil.copy2(path, target)
        else:
            moved[path.resolve()] = str(target)
            shutil.move(path, target)
    for path in files:
        if path.name == latest and path.parent != work_dir:
            _write(aside / POINTER, os.fsencode(path.parent / name / latest))
    if source is not None and shared:
        _write(work_dir / POINTER, os.fsencode(source))
    places = ' and '.join(sorted(str(folder / name) for folder in folders))
    runner.logger.warning(
        f'{runner.work_dir} held an earlier run. Its checkpoints and config '
        f'are now in {places}.'
    )
    _follow_moved_files(runner, moved)


def _follow_moved_files(runner: Runner, moved: dict[Path, str]) -> None:
    """Update ``load_from``, ``init_cfg`` and whatever else names one."""
    names = {path.name for path in moved}

    def may_have_moved(value: object) -> bool:
        return isinstance(value, str) and Path(value).name in names

    def follow(text: str) -> str:
        if target := moved.get(Path(text).expanduser().resolve()):
            runner.logger.warning(
                f'The config names {text}, which is now {target}. '
                f'{_config_path(runner)} has the new path.'
            )
        return target or text

    for key, value in runner.cfg.items():
        runner.cfg[key] = apply_to(value, may_have_moved, follow)


def _copy_configs(work_dir: Path, aside: Path) -> None:
    """Copy each dumped config, so that it resumes the run that has moved."""
    for path in work_dir.glob('*.py'):
        if re.search(rb'^work_dir = ', code := path.read_bytes(), re.M):
            line = escape(f'work_dir = {str(aside)!a}\n')
            _write(aside / path.name, code + line.encode())


def _best_names(runner: Runner) -> list[str]:
    return [
        Path(path).name
        for key, path in runner.message_hub.runtime_info.items()
        if key.startswith('best_ckpt')
    ]


def _write(path: Path, content: bytes) -> None:
    with atomic_file(path) as partial:
        partial.write_bytes(content)
