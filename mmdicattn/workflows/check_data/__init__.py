"""``mmdicattn check-data``: read every sample of a config, and report."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS, init_default_scope
from rich.console import Console
from rich.progress import track

from mmdicattn.inference.configs import (
    CLASSIFICATION,
    CLOUDS,
    SEGMENTATION,
    head_of,
    require_task,
    task_of,
)
from mmdicattn.io.copies import SAME, Fingerprint, exact_copies, shared_between
from mmdicattn.io.dataset_checker import (
    ClassCounts,
    DatasetChecker,
    copy_problems,
    topk_problems,
)
from mmdicattn.io.folders import is_image_file, walk
from mmdicattn.io.lettering import printable
from mmdicattn.io.problems import MAX_LISTED, abbreviate, catch_bad_data
from mmdicattn.io.writer import Writer
from mmdicattn.runtime.config import load_config
from mmdicattn.runtime.data_folders import datasets_in, require_data_folders
from mmdicattn.workflows.config_files import config_files, data_places

from .sheet import Sheet

__all__ = ['check_data']


def check_data(
    config: str | Path | Config,
    *,
    out: str | Path | None = None,
    overwrite: bool = False,
    cfg_options: Mapping[str, Any] | None = None,
) -> list[str]:
    """Read all of a config's data, and print what is wrong with it.

    Args:
        config: A segmenter's or a classifier's config, as a path, a shipped
            config's name or a ``Config``.
        out: The PNG to draw samples and their labels in. Defaults to
            ``data.png`` in the config's work folder, with a number if that is
            taken.
        overwrite: Whether to replace a file that this call did not write.
        cfg_options: Overrides of the config, by dotted key.

    Returns:
        The warnings, such as of duplicates, which do not prevent training.

    Raises:
        ValueError: If the data has problems, after printing them all.
    """
    cfg = load_config(config, cfg_options)
    name = Path(cfg.filename or 'config').stem
    work_dir = cfg.get('work_dir') or f'work_dirs/{name}'
    require_task(
        task_of(cfg), 'check-data', SEGMENTATION, CLASSIFICATION, CLOUDS
    )
    if out and Path(out).suffix.lower() != '.png':
        raise ValueError(f'--out must end in .png, got {out}.')
    require_data_folders(cfg, 'train', 'val', 'test')
    # The data counts by its place, as it is checked again after each fix.
    places = [path.resolve() for path in data_places(cfg)]
    listed = partial(config_files, cfg)
    writer = Writer('check-data', [], (name, places), overwrite, listed=listed)
    out = out or writer.default_file(Path(work_dir, 'data.png'))
    writer.claim(out)
    init_default_scope(cfg.default_scope)
    report = _Report(cfg)
    for split, dataset_cfg in _dataset_configs(cfg):
        report.check_dataset(split, dataset_cfg)
    report.check_num_classes()
    if (
        not cfg.get('default_hooks', {})
        .get('data_check', {})
        .get('allow_copies')
    ):
        report.check_copies()
    if report.sheet:
        with writer.file(out) as path:
            report.sheet.draw().save(path, 'PNG')

    warnings = list(report.warnings())
    lines = [*report.class_table(), *(f'Warning: {x}' for x in warnings)]
    if report.sheet:
        lines.append(f'Look at the labels in {out}')
    print(printable('\n'.join(lines)))
    if count := report.num_problems:
        found = 'a problem' if count == 1 else f'{count} problems'
        raise ValueError(f'The data has {found}, listed above.')
    print(f'No problem in {sum(map(len, report.datasets)):,} samples.')
    return warnings


class _Report:
    """Prints problems as they are found. It keeps hashes, and no samples."""

    def __init__(self, cfg: Config) -> None:
        self.num_problems = 0
        self.datasets: list[Any] = []
        self.sheet = Sheet()
        self._head = head_of(cfg)
        metrics = cfg.get('val_evaluator') or []
        self._metrics = [metrics] if isinstance(metrics, Mapping) else metrics
        self._classes: list[str] = []
        self._counts: dict[str, ClassCounts] = {}  # By split.
        # The images of our folder datasets, by split.
        self._own = defaultdict[str, list[str]](list)
        # Each sample's split, name, fingerprint and the hash of its labels.
        self._seen: list[tuple[str, str, Fingerprint, bytes]] = []

    def check_dataset(self, split: str, cfg: Mapping[str, Any]) -> None:
        dataset = self._build(cfg)
        if hasattr(dataset, 'exclude'):
            self._own[split] += (x['img_path'] for x in dataset.data_list)
        checker = DatasetChecker(dataset, self._head.get('ignore_index', 255))
        if self.datasets and checker.classes != self._classes:
            return self._add_problem(
                f'The {split} set has other classes than the first set, or '
                'another order. Give all the same list.'
            )
        self._classes = checker.classes
        self.datasets.append(dataset)
        # The datasets of one split share their counts.
        checker.counts = self._counts.setdefault(split, checker.counts)
        size, bar = len(dataset), Console(stderr=True)
        for index in track(range(size), f'Reading {split}', console=bar):
            with catch_bad_data(self._add_problem):
                sample = checker.read(index)
                self._add_problems(sample.warnings)
                if sample.fingerprint:
                    entry = sample.fingerprint, _digest(sample.labels)
                    self._seen.append((split, sample.name, *entry))
                self.sheet.offer(split, sample, dataset, index)
        self._add_problems(checker.dataset_warnings())

    def check_copies(self) -> None:
        self._add_problems(copy_problems(self._own['train'], self._own['val']))

    def check_num_classes(self) -> None:
        count, outputs = len(self._classes), self._head.get('num_classes')
        if count and outputs and max(outputs, 2) != max(count, 2):
            self._add_problem(
                f'The data has {count} classes, and the head {outputs}. Set '
                f'its num_classes to {count}.'
            )
        self._add_problems(topk_problems(self._metrics, count))

    def class_table(self) -> Iterator[str]:
        """Yield each class's share of the labels, and its sample count."""
        splits = self._counts.values()
        if not any(x.labels.any() for x in splits):
            return
        names = [*map(str, self._classes), '(ignored)']
        width = min(max(map(len, names)), 40)
        heads = (f'{x + " share":>13}{"samples":>9}' for x in self._counts)
        yield '\n' + ' ' * width + ''.join(heads)
        for label, name in enumerate(names):
            if any(x.labels[label] for x in splits):
                cells = (
                    f'{x.labels[label] / max(x.labels.sum(), 1):13.2%}'
                    f'{x.samples[label]:9,}'
                    for x in splits
                )
                yield f'{name[:width]:{width}}{"".join(cells)}'
        yield ''

    def warnings(self) -> Iterator[str]:
        duplicates = [*self._duplicates()]
        yield from duplicates[:MAX_LISTED]
        if more := duplicates[MAX_LISTED:]:
            yield f'There are {len(more)} more duplicates.'
        for split, counts in self._counts.items():
            absent = np.flatnonzero(counts.labels[:-1] == 0)
            if absent.size and counts.labels.any():
                names = abbreviate(
                    [repr(self._classes[x]) for x in absent], 12
                )
                verb = 'learned' if split == 'train' else 'scored'
                yield f'Missing from {split}, and so not {verb}: {names}.'
        yield from _unused_files(self.datasets)

    def _add_problem(self, problem: str) -> None:
        self.num_problems += 1
        print(printable(f'Problem: {problem}'))

    def _add_problems(self, problems: Iterable[str]) -> None:
        for problem in problems:
            self._add_problem(problem)

    def _build(self, dataset_cfg: Mapping[str, Any]) -> Any:
        kind = str(dataset_cfg['type'])
        if not kind.endswith(('.SegFolder', '.ImageFolder')):
            download = dict(download=False) if 'CIFAR' in kind else {}
            return DATASETS.build({**dataset_cfg, **download})
        dataset = DATASETS.build({**dataset_cfg, 'lazy_init': True})
        dataset.on_problems, dataset.serialize_data = self._add_problems, False
        dataset.full_init()
        return dataset

    def _duplicates(self) -> Iterator[str]:
        if not self._seen:
            return
        splits, names, prints, labels = zip(*self._seen, strict=True)
        is_training = [split == 'train' for split in splits]
        harms = dict.fromkeys(
            shared_between(is_training, prints, SAME), 'the score flatters'
        )
        for i, j in exact_copies(prints):
            if labels[i] != labels[j]:
                harms[i, j] = 'their labels differ'
        for (i, j), harm in harms.items():
            yield (
                f'{names[i]} ({splits[i]}) and {names[j]} ({splits[j]}) are '
                f'duplicates, and {harm}. Remove one.'
            )


def _dataset_configs(cfg: Config) -> Iterator[tuple[str, Mapping[str, Any]]]:
    """Yield each split's datasets, except a test set that repeats another."""
    seen = []
    for split in 'train', 'val', 'test':
        for dataset in datasets_in(cfg.get(f'{split}_dataloader') or {}):
            files = {k: v for k, v in dataset.items() if k != 'pipeline'}
            if files.get('split') == 'val':  # Clouds fall back on 'test'.
                root = Path(files.get('data_root') or '.')
                if not (any(root.glob('val')) or any(root.glob('*/val'))):
                    files['split'] = 'test'
            if split != 'test' or files not in seen:
                yield split, dataset
            seen.append(files)


def _digest(labels: np.ndarray | None) -> bytes:
    content = b'' if labels is None else labels.tobytes()
    return hashlib.sha256(content).digest()[:12]


def _unused_files(datasets: Sequence[Any]) -> Iterator[str]:
    """Find masks without an image, and images that no split lists."""
    roots: set[Path] = set()
    used: set[str] = set()
    is_drawn = any(getattr(x, 'format', None) for x in datasets)
    for dataset in datasets:
        if not hasattr(dataset, 'on_problems'):
            continue
        roots.update(dataset.data_prefix.values())
        used.update(
            str(Path(x or '')) for x in (dataset.ann_file, dataset.exclude)
        )
        for info in dataset.data_list:
            used.update([info['img_path'], info.get('seg_map_path')])
    for root in map(Path, sorted(roots)):
        unused = sorted(x for x in walk(root) if str(root / x) not in used)
        if is_drawn:  # An export has notes and settings too.
            unused = [*filter(is_image_file, unused)]
        if unused:
            yield f'No split uses {abbreviate(unused)} in {root}.'
