"""Telling whether a checkpoint belongs to the run that resumes it.

Data is recognised by its files' names and contents, and not by their folder.
So a data set may move, grow, or have a few of its files corrected.
"""

import filecmp
import hashlib
import heapq
import os
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config
from mmengine.registry import DATASETS
from mmengine.runner import Runner

from mmdicattn.checkpoint.config import recorded_config
from mmdicattn.compat.config_text import config_text
from mmdicattn.compat.plain_config import check_plain, parse_config
from mmdicattn.io.drawn.files import until_changed
from mmdicattn.io.problems import abbreviate

Sample = Mapping[str, Any]  # From a dataset's get_data_info.

_NUM_PROBES = 64  # The samples whose contents stand for a data set.
_MIN_KEPT = 0.75  # The share of them that the same data set still has.
_IMAGE_BYTES = 2**20  # A larger image is known by its start and its size.
_LABEL_KEYS = 'gt_label', 'instances', 'label_map', 'reduce_zero_label'
# A model's settings that change how it starts, trains or runs, and not what
# its weights mean. A key that contains one of these words counts.
_FREE_SETTING = re.compile(
    'backend|batch_augments|cache|channels_last|drop|frozen|fused_attention'
    '|init_cfg|loss|norm_eval|pretrained|sampler|steps|test_cfg|topk'
    '|train_cfg|with_cp'
)


def data_identity(dataset: Any) -> dict[str, Any]:
    """Return what a checkpoint stores of its training data: only hashes."""
    samples = _by_name(dataset)
    probes = _probes(samples, heapq.nsmallest(_NUM_PROBES, samples))
    counts = sorted((name, len(group)) for name, group in samples.items())
    return dict(probes=probes, digest=_hash(counts, probes))


def validation_digest(runner: Runner) -> str:
    """Hash all that decides a validation's scores, except for the weights."""
    dataset, cfg = runner.val_dataloader.dataset, runner.cfg
    contents = sorted(_content(x, image_bytes=0) for x in _samples(dataset))
    settings = (
        cfg.get('val_dataloader', {}).get('dataset', {}).get('pipeline'),
        cfg.get('val_evaluator'),
        cfg.get('val_cfg'),
        cfg.get('model', {}).get('test_cfg'),
    )
    # The keys of a dumped config are in another order.
    in_order = sorted(_flatten(settings).items())
    return _hash(data_identity(dataset), contents, in_order)


def differences(
    runner: Runner, meta: Mapping[str, Any], data: Mapping[str, Any]
) -> Iterator[str]:
    """Say how the run differs from the one that saved this ``meta``.

    ``data`` is the :func:`data_identity` of the run's training set.
    """
    dataset, recorded = runner.train_dataloader.dataset, recorded_config(meta)
    yield from _model_differences(recorded, runner.cfg)
    yield from _other_start(recorded.get('model') or {}, runner)
    yield from _class_differences(
        meta.get('dataset_meta') or {}, getattr(dataset, 'metainfo', {})
    )
    saved = meta.get('train_data') or _identity_from_config(recorded)
    if not saved or saved['digest'] == data['digest']:
        return
    probes = {tuple(probe) for probe in saved['probes']}
    names = [name for name, _ in probes]
    kept = probes.intersection(_probes(_by_name(dataset), names))
    if len(kept) < _MIN_KEPT * len(probes):
        yield (
            f'it was trained on other data (of {len(probes)} of its samples, '
            f'{len(probes) - len(kept)} are missing here or have changed)'
        )
    if runner.val_loop is not None:
        validated = _probes(_by_name(runner.val_dataloader.dataset), names)
        if (probes - kept).intersection(validated):
            yield 'it was trained on samples that are now for validation'
    if meta.get('iter', 0) >= runner.max_iters:
        yield 'the training data has changed, and it has no steps left'


def was_trained_on(meta: Mapping[str, Any], dataset: Any) -> bool:
    """Whether the dataset has one of the checkpoint's probes."""
    saved = (meta.get('train_data') or {}).get('probes', [])
    probes = {tuple(probe) for probe in saved}
    names = [name for name, _ in probes]
    return bool(
        probes and probes.intersection(_probes(_by_name(dataset), names))
    )


def _model_differences(
    recorded: Mapping[str, Any], cfg: Config
) -> Iterator[str]:
    # Both go through the same text, in which some values cannot be read.
    current = parse_config(config_text(cfg, formatted=False))
    if not (recorded.get('model') and current.get('model')):
        return
    old, new = (_flatten(x['model'], 'model') for x in (recorded, current))
    for key in sorted(old.keys() | new.keys()):
        if old.get(key) != new.get(key) and not _FREE_SETTING.search(key):
            there, here = (x.get(key, 'not set') for x in (old, new))
            yield f'{key} is {there} there, and {here} here'


def _other_start(old: Any, runner: Runner) -> Iterator[str]:
    """Starting weights may move or go, but not be swapped for others."""
    for there, here in _starting_weights(old, runner.cfg.get('model')):
        # A file in the work folder may be this run's, under an earlier's name.
        is_own = (
            Path(runner.work_dir).resolve() in Path(here).resolve().parents
        )
        both_exist = os.path.isfile(there) and os.path.isfile(here)
        may_differ = there != here and both_exist and not is_own
        if may_differ and not filecmp.cmp(there, here, shallow=False):
            yield f'it started from {there}, and this from {here}'


def _starting_weights(old: Any, new: Any) -> Iterator[tuple[str, str]]:
    """Pair the files that two models' configs name in the same place."""
    if isinstance(old, Mapping) and isinstance(new, Mapping):
        for key in old.keys() & new.keys():
            pair = old[key], new[key]
            are_text = all(isinstance(x, str) for x in pair)
            if are_text and key in ('checkpoint', 'pretrained'):
                yield pair
            yield from _starting_weights(*pair)


def _class_differences(
    old: Mapping[str, Any], new: Mapping[str, Any]
) -> Iterator[str]:
    there, here = (list(x.get('classes') or []) for x in (old, new))
    if there and here and there != here:
        there, here = (
            [name for name in first if name not in second] or first
            for first, second in [(there, here), (here, there)]
        )
        yield (
            f'its classes have {abbreviate(there, 3)}, and those here '
            f'{abbreviate(here, 3)}'
        )


def _flatten(value: Any, key: str = '') -> dict[str, str]:
    """Return the text of each setting, by its dotted key."""
    if isinstance(value, list | tuple):
        value = dict(enumerate(value))
    if isinstance(value, Mapping):
        parts = (_flatten(x, f'{key}.{name}') for name, x in value.items())
        return {name: text for part in parts for name, text in part.items()}
    if isinstance(value, str):  # Our faster classes equal their namesakes.
        value = value.removeprefix('mmdicattn.')
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    return {} if value is None else {key: repr(value)}


def _identity_from_config(
    recorded: Mapping[str, Any],
) -> dict[str, Any] | None:
    """For a checkpoint that stores none, read the data that it names."""
    with suppress(Exception):  # That data has moved, so nothing is known.
        settings = recorded['train_dataloader']['dataset']
        check_plain(settings, 'The checkpoint')
        if Path(settings.get('data_root') or '').is_dir():  # No download.
            return data_identity(DATASETS.build(Config(settings).to_dict()))
    return None


def _samples(dataset: Any) -> Iterator[Sample]:
    if hasattr(dataset, 'get_data_info'):
        yield from map(dataset.get_data_info, range(len(dataset)))


def _by_name(dataset: Any) -> dict[str, list[Sample]]:
    """Group the samples by the hash of their file's name, or of their data."""
    groups: dict[str, list[Sample]] = {}
    for sample in _samples(dataset):
        if path := sample.get('img_path'):
            name = _hash(os.path.basename(path))
        else:
            name = _content(sample)
        groups.setdefault(name, []).append(sample)
    return groups


def _probes(
    samples: Mapping[str, list[Sample]], names: list[str]
) -> list[tuple[str, str]]:
    """Return the name and the content's hash of each sample so named."""
    return sorted(
        {(name, _content(x)) for name in names for x in samples.get(name, [])}
    )


def _content(sample: Sample, image_bytes: int = _IMAGE_BYTES) -> str:
    arrays = (x for x in sample.values() if isinstance(x, np.ndarray))
    return _hash(
        _file_hash(sample.get('img_path'), image_bytes),
        _file_hash(sample.get('seg_map_path')),
        [hashlib.sha256(array.tobytes()).digest() for array in arrays],
        [str(sample.get(key)) for key in _LABEL_KEYS],
        getattr(sample.get('mask_encoding'), 'settings', str)(),
    )


def _file_hash(path: str | None, limit: int = -1) -> tuple[int, bytes] | None:
    if not (path and os.path.isfile(path)):  # Its loader will say so.
        return None
    return _read_hash(Path(path), limit)


@until_changed(4)  # Many samples may share one file of drawn labels.
def _read_hash(path: Path, limit: int) -> tuple[int, bytes]:
    with path.open('rb') as file:
        return path.stat().st_size, hashlib.sha256(file.read(limit)).digest()


def _hash(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]
