"""Measuring a config's backbone and model, and its wait for data."""

import copy
import math
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from mmengine.config import Config, ConfigDict
from mmengine.model import BaseModel
from mmengine.optim import build_optim_wrapper
from mmengine.runner import Runner
from mmengine.structures import PixelData
from torch import Tensor

from mmdicattn.engine.param_groups import merge_groups
from mmdicattn.inference.configs import (
    CLOUDS,
    SEGMENTATION,
    dataset_of,
    task_of,
    type_name,
)
from mmdicattn.inference.logits import window_starts
from mmdicattn.inference.torch_backend import build_quietly
from mmdicattn.runtime.data_folders import require_data_folders

from .measure import (
    DTYPES,
    ONNX,
    Job,
    Record,
    Settings,
    Step,
    count_cost,
    make_step,
    measure,
    record_failure,
    set_mode,
    synchronized_time,
)

Shape = tuple[int, ...]  # (B, C, H, W) for images, and (B, N, 3) for clouds.
GROUPING = 'grouping'
_TIMED_BATCHES = 30


def input_shapes(
    cfg: Config,
    sizes: Sequence[int | Sequence[int]] | None,
    points: Sequence[int] | None,
) -> list[Shape]:
    batch = (cfg.get('train_dataloader') or {}).get('batch_size', 1)
    if task_of(cfg) == CLOUDS:
        return [(batch, N, 3) for N in points or [_training_points(cfg)]]
    channels = cfg.model.backbone.get('in_channels', 3)
    return [
        (batch, channels, *((size, size) if isinstance(size, int) else size))
        for size in sizes or [_training_size(cfg)]
    ]


def _training_points(cfg: Config) -> int:
    for step in dataset_of(cfg, 'train', 'test', 'val').pipeline[::-1]:
        if type_name(step) == 'SamplePoints':
            return step.get('num_points', 1024)
    raise ValueError(
        'The config does not say how large its clouds are. Pass --points.'
    )


def _training_size(cfg: Config) -> int | Sequence[int]:
    preprocessor = cfg.model.get('data_preprocessor') or {}
    size = preprocessor.get('size') or cfg.model.backbone.get('img_size')
    if size is None:
        raise ValueError(
            'The config does not say how large its images are. Pass --size.'
        )
    return size


def measure_models(
    cfg: Config,
    rows: Mapping[str, ConfigDict],
    part: str,
    shape: Shape,
    mode: str,
    settings: Settings,
) -> list[Record]:
    """Measure a part of each model.

    The 'backbone' and the 'network' go from an image to the features and to
    the head's logits. The 'model' is the Runner's whole step.
    """
    build = (
        partial(_model_step, cfg)
        if part == 'model'
        else partial(_forward_step, part)
    )
    jobs = []
    for name, model_cfg in rows.items():
        record = Record(name, part, shape, mode)
        # An error in the user's own model is raised, and not recorded.
        with nullcontext() if name == 'config' else record_failure(record):
            record.parameters, record.macs = _count(model_cfg, part, shape)
        prepare = partial(build, model_cfg, shape, mode, settings)
        jobs.append(Job(record, prepare))
    if task_of(cfg) == CLOUDS:
        prepare = partial(_grouping_step, cfg.model, shape, settings)
        jobs.append(Job(Record(GROUPING, part, shape, mode), prepare))
    measure(jobs, settings)
    return [job.record for job in jobs]


def _build(model_cfg: ConfigDict, device: str) -> BaseModel:
    return build_quietly(model_cfg).to(device)  # Its weights stay random.


def _count(model_cfg: ConfigDict, part: str, shape: Shape) -> list[int]:
    model = _build(model_cfg, 'cpu')
    if part == 'backbone':
        return count_cost(model.backbone, shape)
    test_cfg = model_cfg.get('test_cfg') or {}
    if part == 'network' or test_cfg.get('mode') != 'slide':
        return count_cost(model, shape)
    window = list(map(min, shape[2:], test_cfg['crop_size']))
    starts = map(window_starts, shape[2:], window, test_cfg['stride'])
    windows = math.prod(map(len, starts))
    return count_cost(model, (shape[0] * windows, shape[1], *window))


def _autocast(settings: Settings) -> torch.autocast:
    return torch.autocast(
        torch.device(settings.device).type,
        DTYPES[settings.dtype],
        enabled=settings.dtype != 'fp32',
        cache_enabled=not settings.cuda_graphs,
    )


def _forward_step(
    part: str,
    model_cfg: ConfigDict,
    shape: Shape,
    mode: str,
    settings: Settings,
) -> Step:
    model = _build(model_cfg, settings.device)
    module = model.backbone if part == 'backbone' else model
    set_mode(module, mode, settings)
    inputs = torch.randn(shape, device=settings.device)
    if mode == ONNX:
        # It imports optional packages.
        from mmdicattn.workflows.export.onnx import onnx_step

        return onnx_step(module, inputs)
    if getattr(model, 'channels_last', False):
        inputs = inputs.contiguous(memory_format=torch.channels_last)

    def forward() -> Tensor:
        with _autocast(settings):
            return module(inputs)[-1] if part == 'backbone' else module(inputs)

    return make_step(forward, list(module.parameters()), mode)


def _grouping_step(
    model_cfg: ConfigDict, shape: Shape, settings: Settings
) -> Step:
    """Return a step of sampling and neighbour search, with no backward."""
    points = torch.randn(shape, device=settings.device)
    return partial(_build(model_cfg, 'cpu').backbone._group, points)


def _model_step(
    cfg: Config,
    model_cfg: ConfigDict,
    shape: Shape,
    mode: str,
    settings: Settings,
) -> Step:
    """Return the Runner's step, which starts from a raw batch on the CPU."""
    model = _build(model_cfg, settings.device)
    set_mode(model, mode, settings)
    if getattr(model.data_preprocessor, 'size', None):
        model.data_preprocessor.size = shape[2:]
    batch = _random_batch(shape, task_of(cfg) == SEGMENTATION)
    if mode == 'training':
        train = _make_trainer(model, cfg, settings)
        return lambda: train(batch())

    def predict() -> object:
        with _autocast(settings):
            return model.test_step(batch())

    return predict


def _make_trainer(
    model: BaseModel, cfg: Config, settings: Settings
) -> Callable[[Any], object]:
    if not cfg.get('optim_wrapper'):
        raise ValueError(
            'The config has no optim_wrapper to train with. Pass '
            '--inference-only.'
        )
    wrapper_cfg = dict(copy.deepcopy(cfg.optim_wrapper))
    optimizer = build_optim_wrapper(model, wrapper_cfg)
    merge_groups(optimizer)  # The Runner's optimiser is merged too.

    def train(batch: Any) -> None:
        with _autocast(settings):
            losses = model(**model.data_preprocessor(batch, True), mode='loss')
        optimizer.update_params(model.parse_losses(losses)[0])

    return train


def _random_batch(shape: Shape, for_segmenter: bool) -> Callable[[], Any]:
    """Return a maker of fresh batches, as a model writes into its samples."""
    inputs = (
        torch.randn(shape)
        if len(shape) == 3
        else list(torch.randint(256, shape, dtype=torch.uint8))
    )
    size = shape[2:]
    # Both libraries are slow to import, and a config needs only one of them.
    if for_segmenter:
        from mmseg.structures import SegDataSample

        labels = torch.randint(2, (1, *size))

        def sample() -> Any:
            return SegDataSample(
                gt_sem_seg=PixelData(data=labels),
                metainfo=dict(ori_shape=size, img_shape=size),
            )
    else:
        from mmpretrain.structures import DataSample

        def sample() -> Any:
            return DataSample().set_gt_label(0)

    return lambda: dict(inputs=inputs, data_samples=[sample() for _ in inputs])


def measure_data(cfg: Config, settings: Settings) -> dict[str, float]:
    """Train on real batches, and time the waits. Nothing is downloaded."""
    require_data_folders(cfg, 'train')
    loader_cfg = copy.deepcopy(cfg.train_dataloader)
    if 'CIFAR' in str(loader_cfg.dataset.get('type')):
        loader_cfg.dataset.download = False
    if not loader_cfg.get('num_workers'):
        loader_cfg.persistent_workers = False
    loader = Runner.build_dataloader(loader_cfg, seed=0)
    model = _build(cfg.model, settings.device)
    set_mode(model, 'training', settings)
    batches, train = _endless(loader), _make_trainer(model, cfg, settings)

    # Prefetched batches are skipped, as they would hide a slow loader.
    prefetched = loader.num_workers * (loader.prefetch_factor or 0)
    for _ in range(1 + prefetched):
        batch = next(batches)
    start = time.perf_counter()
    for _ in range(_TIMED_BATCHES):
        batch = next(batches)
    loading = (time.perf_counter() - start) / _TIMED_BATCHES

    train(batch)
    for _ in range(prefetched):
        next(batches)
    train(next(batches))
    start = now = synchronized_time(settings.device)
    waiting, steps = 0.0, 0
    while steps < _TIMED_BATCHES and (
        not steps or now - start < settings.time_limit
    ):
        batch = next(batches)
        waiting += time.perf_counter() - now
        train(batch)
        now, steps = synchronized_time(settings.device), steps + 1
    return dict(
        steps=steps,
        step_ms=1e3 * (now - start) / steps,
        waiting_ms=1e3 * waiting / steps,
        loading_ms=1e3 * loading,
        workers=loader.num_workers,
    )


def describe_data(data: dict[str, float]) -> str:
    return (
        f'Waiting for data took {data["waiting_ms"] / data["step_ms"]:.1%} of '
        f'a training step ({data["waiting_ms"]:,.1f} of '
        f'{data["step_ms"]:,.0f} ms, over {data["steps"]} steps). Alone, the '
        f'loader gives a batch every {data["loading_ms"]:,.1f} ms with '
        f'num_workers={data["workers"]}.'
    )


def _endless(loader: Iterable[Any]) -> Iterator[Any]:
    while True:
        empty = True
        for batch in loader:
            empty = False
            yield batch
        if empty:
            raise ValueError('The training set gives no batch.')
