"""``mmdicattn fit``: from labelled images to a model and its report."""

import math
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config
from rich.progress import Progress

from mmdicattn.checkpoint.latest import last_saved
from mmdicattn.engine.helpers import unwrap_model
from mmdicattn.inference.configs import scored_split
from mmdicattn.io.folders import walk
from mmdicattn.io.lettering import printable
from mmdicattn.io.writer import RECORD, Writer
from mmdicattn.runtime.config import load_config
from mmdicattn.runtime.progress import ProgressHook, progress_instead_of_log
from mmdicattn.runtime.runner import running

from .export import export
from .new_config import new_config
from .new_config.encoder import local_files
from .new_config.schedule import check_minutes
from .test import test
from .train import train_config

__all__ = ['fit']

_OUT_DIR = Path('work_dirs/fit')
_CONFIG, _LOG = 'config.py', 'fit.log'
_MODEL, _REPORT = 'model.pth', 'report.html'
_RUNS = 'runs'
_SAME_MODEL = f'{_MODEL} has these weights.'
_EARLIER_MODEL = (
    f'This is the model before it saw these images. {_MODEL} has then trained '
    'on them too, so no labelled image is left to score it on.'
)
_TRAINING_SHARE = 0.9  # Of the minutes. The rest goes into starting up.
_LAST_SHARE = 0.3  # Of the steps, in which the held-out images train too.
_SHOWN = {
    'mIoU': 'mIoU',
    'mPA': 'mPA',
    'accuracy/top1': 'top-1 accuracy',
}


class Fitted(NamedTuple):
    """What ``fit`` has written, and the scores of its report."""

    model: Path
    report: Path
    scores: dict[str, Any]


def fit(
    images: str | Path,
    masks: str | Path | None = None,
    *,
    minutes: float = 2,
    out_dir: str | Path | None = None,
    device: str | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Fitted:
    """Write a config, train it, and score the model.

    If images are held out for scoring, the last steps train on them too. The
    report then scores the model as it was before those steps. The same call
    resumes an interrupted run.

    Args:
        images: Their folder, or for a classifier a folder of class folders.
        masks: Their folder, for a segmenter, if they are not in the first.
        minutes: About how long to take on this machine. Defaults to 2.
        out_dir: The folder for all outputs. Defaults to ``work_dirs/fit``,
            with a number if that is taken.
        device: Such as 'cpu' or 'cuda:1'. Defaults to a GPU if there is one.
        cfg_options: Overrides of the config, such as ``randomness.seed``.
        overwrite: Whether to start afresh in a folder that is taken.
        **options: The other arguments of ``new_config``.
    """
    check_minutes(minutes)
    settings = (
        minutes,
        device,
        dict(cfg_options or {}),
        sorted(options.items()),
    )
    folder = Path(out_dir or _OUT_DIR).expanduser()
    data = [*_data_files([images, masks, *(options.get('val') or [])], folder)]
    data += local_files(options.get('encoder'))
    files = (
        *map(options.get, ['classes', 'checkpoint']),
        *(options.get('lists') or []),
    )
    writer = Writer('fit', filter(None, files), settings, overwrite, data=data)
    if out_dir is None:
        folder = writer.default_folder(folder, _outputs)
    writer.claim(*_outputs(folder))
    if (folder / _RUNS).exists() and not (folder / _LOG).exists():
        raise ValueError(
            f'fit did not write {folder / _RUNS}. Write elsewhere.'
        )
    resumes = writer.is_own(folder / _LOG) and (folder / _CONFIG).exists()
    config = new_config(
        *(images, masks),
        out=folder / _CONFIG,
        minutes=_TRAINING_SHARE * minutes,
        device=device,
        overwrite=overwrite,
        show_next=False,
        **options,
    )
    split = scored_split(load_config(config))
    cfg = load_config(config, cfg_options)
    if split == 'validation':  # The budget may allow only a part of it.
        cfg.test_dataloader, cfg.scored_split = cfg.val_dataloader, split
    if overwrite or not resumes:
        _move_aside(folder / _RUNS)
    with writer.file(folder / _LOG) as log:
        log.touch()  # By this, the same call knows its runs after a kill.
    try:
        with progress_instead_of_log(writer, folder / _LOG) as bars:
            first, last = _train(cfg, folder / _RUNS, device, bars)
            scored = first if split == 'validation' else last
            task = bars.add_task('Scoring', total=None)
            with writer.files(folder) as scratch:
                scores = test(
                    *(cfg, scored),
                    report=scratch / _REPORT,
                    note=_SAME_MODEL if scored == last else _EARLIER_MODEL,
                    work_dir=folder / _RUNS / 'test',
                    device=device,
                )
                export(None, last, scratch / _MODEL, data_hashes=True)
                shutil.rmtree(scratch / RECORD)
            bars.update(task, total=1, completed=1)
    except (KeyboardInterrupt, SystemExit):
        again = 'it again without --overwrite' if overwrite else 'it again'
        print(f'Stopped. Run {again} to resume.', file=sys.stderr)
        raise
    fitted = Fitted(folder / _MODEL, folder / _REPORT, scores)
    part = cfg.test_dataloader.dataset.get('indices')
    lines = _summary(split, part, fitted, scored != last)
    print(printable('\n'.join(lines)))
    return fitted


def _outputs(folder: Path) -> list[Path]:
    return [folder / name for name in (_LOG, _MODEL, _REPORT)]


def _move_aside(runs: Path) -> None:
    """Keep another call's trainings, so that this one does not resume them."""
    if runs.exists():
        names = (runs.with_name(f'earlier_{runs.name}_{x}') for x in count(1))
        aside = runs.rename(next(x for x in names if not x.exists()))
        print(f'The earlier runs are now in {aside}.', file=sys.stderr)


def _data_files(folders: list[Any], out_dir: Path) -> Iterator[Path]:
    """List the data, which may lie around the outputs."""
    outputs = out_dir.parent if out_dir == _OUT_DIR else out_dir
    for root in {Path(x).expanduser() for x in folders if x}:
        yield from [root] if root.is_file() else ()
        yield from (root / name for name in walk(root, outputs))


def _train(
    cfg: Config,
    folder: Path,
    device: str | None,
    bars: Progress,
) -> tuple[str, str]:
    """Return the checkpoints from before and after the held-out images."""
    cache = None

    def run(cfg: Config, name: str, title: str, steps: int) -> str:
        nonlocal cache
        cfg = train_config(
            cfg,
            resume='auto',
            work_dir=folder / name,
            device=device,
            no_validate=True,
        )
        cfg.train_cfg.max_iters, cfg.experiment_name = steps, name
        with running(cfg, 'train', device) as runner:
            backbone = unwrap_model(runner).backbone
            if cache is None:
                cache = getattr(backbone, 'cache', None)
            else:  # Both runs have the same views.
                backbone.cache = cache
            runner.register_hook(ProgressHook(bars, title))
            runner.train(resume_latest=True)
        return last_saved(runner.work_dir)

    steps = cfg.train_cfg.max_iters
    if not cfg.train_dataloader.dataset.get('exclude'):
        last = run(cfg, 'train', 'Training', steps)
        return last, last
    extra = math.ceil(_LAST_SHARE * steps)
    first = run(cfg, 'train', 'Training', max(steps - extra, 1))
    on_all = load_config(cfg, dict(load_from=first))
    del on_all.train_dataloader.dataset.exclude
    return first, run(on_all, 'all', 'Training on all images', extra)


def _summary(
    split: str, part: Any, fitted: Fitted, trained_further: bool
) -> Iterator[str]:
    count = part if isinstance(part, int | None) else len(part)
    some = f'{count} of the' if count else 'the'
    if trained_further:
        yield (
            f'\nOn {some} held-out images, before the model trained on them '
            'too:'
        )
    else:
        yield f'\nOn {some} {split} images:'
    for key in filter(fitted.scores.__contains__, _SHOWN):
        yield f'  {_SHOWN[key]} {fitted.scores[key]:.1f}'
    yield f'Report: {fitted.report}'
    yield 'To label other images:'
    yield f'  mmdicattn predict {shlex.quote(str(fitted.model))} FOLDER'
