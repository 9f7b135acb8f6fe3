"""``mmdicattn benchmark``: time token mixers, or a config's model."""

import json
import logging
import time
import warnings
from collections.abc import Mapping, Sequence
from itertools import count
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config, ConfigDict
from mmengine.logging import MMLogger
from mmengine.registry import init_default_scope

from mmdicattn.inference.configs import CLOUDS, SEGMENTATION, task_of
from mmdicattn.runtime.config import (
    ConfigLike,
    config_name,
    load_config,
)
from mmdicattn.runtime.device import choose_device
from mmdicattn.validation import check_counts
from mmdicattn.workflows.export import require_onnx

from . import baselines, layers, models, report
from .files import check_files, files_table, measure_files
from .measure import DTYPES, ONNX, Record, Settings

__all__ = ['benchmark']

TABLE_1 = (1, 16384, 512)
_TOKENS = tuple(256 * 4**power for power in range(6))


def benchmark(
    config: ConfigLike | None = None,
    *,
    shape: tuple[int, int, int] | None = None,
    tokens: Sequence[int] | None = None,
    mixers: Sequence[str] | None = None,
    size: Sequence[int | Sequence[int]] | None = None,
    points: Sequence[int] | None = None,
    rivals: Sequence[ConfigLike] | None = None,
    files: Sequence[str] | None = None,
    onnx: bool = False,
    device: str | None = None,
    dtype: str | None = None,
    compile: bool = False,
    cuda_graphs: bool = False,
    inference_only: bool = False,
    repeats: int = Settings.repeats,
    time_limit: float = Settings.time_limit,
    work_dir: str | Path = 'work_dirs/benchmark',
    cfg_options: Mapping[str, Any] | None = None,
) -> dict[str, Any]:
    """Time token mixers, or a config's model, beside fused self-attention.

    The tables are printed. The call seeds torch and, on a GPU, turns TF32 off
    for the rest of the process.

    Args:
        config: A file, the name of a shipped config, or a loaded ``Config``.
            Defaults to None, which times single layers.
        shape: The layers' input, (B, N, C). Defaults to (1, 16384, 512).
        tokens: The values of N to plot. An empty list skips the plot.
            Defaults to six, from 256 to 262,144.
        mixers: The layers to time, such as ``['dicattn', 'ridge']``. Defaults
            to all of Table 1.
        size: A list of image sizes for ``config``, each a side or (H, W).
            Defaults to the training size.
        points: The same for point clouds.
        rivals: Configs to time beside ``config``, in place of its baselines.
            Speed-ups are over the first.
        files: In place of the model, time ``predict`` at scale 1 on generated
            files, such as ``['6144.tif', '16384.png']``.
        onnx: Also time each network in ONNX Runtime, on a CPU in float32.
            Defaults to False.
        device: Defaults to a GPU if there is one.
        dtype: ``'fp32'``, ``'bf16'`` or ``'fp16'``. Defaults to one in which
            the device has fused attention.
        compile: Use ``torch.compile``. Defaults to False.
        cuda_graphs: Replay layers and backbones as CUDA graphs. Defaults to
            False.
        inference_only: Do not time training. Defaults to False.
        repeats: The number of samples for each median. Defaults to 5.
        time_limit: The most seconds to spend sampling a row. Defaults to 60.
        work_dir: Gets a new folder with ``benchmark.json`` and the plot.
            Defaults to ``'work_dirs/benchmark'``.
        cfg_options: Overrides of the config, by dotted key.

    Returns:
        The content of ``benchmark.json``. A row that fails raises nothing:
        its record has a ``status`` and a ``reason``.

    Raises:
        ValueError: An argument does not suit the config or the device.

    Example:
        >>> results = benchmark(shape=(1, 1024, 192), tokens=[])
        >>> results['records'][0]['name']
        'sa'
    """
    check_counts(repeats=repeats)
    settings = choose_settings(device, dtype)
    if cuda_graphs and settings.device == 'cpu':
        raise ValueError('--cuda-graphs needs a CUDA device.')
    if onnx:
        if (settings.device, settings.dtype) != ('cpu', 'fp32'):
            raise ValueError('--onnx needs --device cpu and --dtype fp32.')
        require_onnx()
    settings.compile, settings.cuda_graphs = compile, cuda_graphs
    settings.repeats, settings.time_limit = repeats, time_limit
    if inference_only:
        settings.modes = ['inference']

    if config is None:
        _refuse(
            'needs a CONFIG',
            size=size,
            points=points,
            rivals=rivals,
            files=files,
            onnx=onnx or None,
            cfg_options=cfg_options,
        )
        names = layers.choose_mixers(mixers, settings.device)
        counts = sorted(set(_TOKENS if tokens is None else tokens))
        folder = _new_folder(work_dir)
        _benchmark_layers(names, shape or TABLE_1, counts, settings, folder)
    elif files:
        others: dict[str, Any] = dict(
            size=size, points=points, rivals=rivals, dtype=dtype
        )
        flags = dict(onnx=onnx, compile=compile, cuda_graphs=cuda_graphs)
        others |= {name: True for name in flags if flags[name]}
        others |= dict(shape=shape, tokens=tokens, mixers=mixers)
        _refuse('does not go with --files', **others)
        check_files(cfg := load_config(config, cfg_options), files)
        settings.dtype, settings.repeats = 'fp32', 1
        folder, records = _new_folder(work_dir), []
        print(f'{config_name(config)}: {report.describe(settings)}\n')
        for record in measure_files(cfg, files, settings.device, folder):
            records.append(record)
            report.save(folder, settings, records, config=config_name(config))
        print(files_table(records))
    else:
        reason = 'is for layers, not a CONFIG'
        _refuse(reason, shape=shape, tokens=tokens, mixers=mixers)
        cfg, name = load_config(config, cfg_options), config_name(config)
        if cfg.get('default_scope') not in ('mmseg', 'mmpretrain'):
            raise ValueError(
                f'{name} has default_scope={cfg.get("default_scope")!r}, '
                'but only configs of mmseg and mmpretrain can be timed.'
            )
        if task_of(cfg) == CLOUDS:
            _refuse('is for images. Clouds take --points', size=size)
            _refuse('is for images', onnx=onnx or None)
        else:
            _refuse('is for clouds. Images take --size', points=points)
        shapes = models.input_shapes(cfg, size, points)
        rows = (
            baselines.model_and_rivals(cfg, rivals)
            if rivals
            else baselines.model_and_baselines(cfg)
        )
        modes = dict(backbone=settings.modes)
        if rivals or onnx:
            modes['network'] = ['inference', ONNX] if onnx else ['inference']
        modes['model'] = settings.modes
        folder = _new_folder(work_dir)
        print(f'{name}: {report.describe(settings)}\n', flush=True)
        _benchmark_config(
            cfg,
            rows,
            modes,
            shapes,
            settings,
            folder,
            config=name,
            cfg_options=cfg_options,
        )
    print(f'Written to {folder}')
    return json.loads((folder / 'benchmark.json').read_text())


def _benchmark_layers(
    names: Sequence[str],
    shape: layers.Shape,
    counts: Sequence[int],
    settings: Settings,
    folder: Path,
) -> None:
    titles = {name: layers.MIXERS[name].title for name in names}
    B, N, C = shape
    records: list[Record] = []

    def run(tokens: int, mode: str, with_floors: bool) -> None:
        found = layers.measure_layers(
            names, (B, tokens, C), mode, settings, records, with_floors
        )
        records.extend(found)
        report.save(folder, settings, records)

    setup = report.describe(settings)
    print(f'One layer on {B}x{N}x{C}: {setup}\n', flush=True)
    for mode in settings.modes:
        run(N, mode, with_floors=True)
    table = report.comparison_table(
        records, titles, layers.REFERENCE, layers.floor_of
    )
    print(table, flush=True)

    if counts:
        print('Inference by the number of tokens\n', flush=True)
        for tokens in counts:
            if tokens != N:
                run(tokens, 'inference', with_floors=False)
        sweep = [
            r
            for r in records
            if (r.part, r.mode) == ('layer', 'inference')
            and r.shape[1] in counts
        ]
        print(report.scaling_table(sweep, titles))
        caption = f'One layer of width {C}, batch {B}: {setup}'
        report.plot(folder / 'benchmark.png', sweep, titles, caption)


def _benchmark_config(
    cfg: Config,
    rows: Mapping[str, ConfigDict],
    modes_by_part: Mapping[str, Sequence[str]],
    shapes: Sequence[models.Shape],
    settings: Settings,
    folder: Path,
    **more: object,
) -> None:
    init_default_scope(cfg.default_scope)
    # The optimiser would log a line for every parameter.
    MMLogger.get_current_instance().setLevel(logging.WARNING)
    titles = {name: baselines.TITLES.get(name, name) for name in rows}
    reference = next((name for name in rows if name != 'config'), '')
    if task_of(cfg) == CLOUDS:
        titles[models.GROUPING] = 'Sampling and neighbour search alone'
    records: list[Record] = []
    for shape in shapes:
        for part, modes in modes_by_part.items():
            heading = f'The {part} on {"x".join(map(str, shape))}'
            if part == 'model' and task_of(cfg) == SEGMENTATION:
                heading += f', test mode {cfg.model.test_cfg.mode!r}'
            print(f'{heading}\n', flush=True)
            found = [
                record
                for mode in modes
                for record in models.measure_models(
                    cfg, rows, part, shape, mode, settings
                )
            ]
            records += found
            report.save(folder, settings, records, **more)
            table = report.comparison_table(found, titles, reference)
            share = report.time_share(found, models.GROUPING)
            print(table + share, flush=True)

    if 'training' in settings.modes and cfg.get('train_dataloader'):
        try:
            data = models.measure_data(cfg, settings)
        except Exception as error:  # The timings above are still valid.
            print(f'The wait for data is not measured: {error}\n')
        else:
            print(f'{models.describe_data(data)}\n')
            report.save(folder, settings, records, **more, data=data)


def choose_settings(device: str | None, dtype: str | None = None) -> Settings:
    """Set up the device, and return the default settings for it."""
    if dtype not in (None, *DTYPES):
        raise ValueError(f'dtype must be one of {[*DTYPES]}, got {dtype!r}.')
    device = choose_device(device)
    if torch.device(device).type == 'cuda':
        torch.cuda.set_device(torch.device(device).index or 0)
        # By default convolutions and LSTMs use TF32, and matmul does not.
        torch.backends.cudnn.allow_tf32 = False
        torch.backends.cuda.matmul.allow_tf32 = False
    elif device != 'cpu':
        raise ValueError(f'The benchmark runs on cpu or cuda, not {device}.')
    return Settings(device, _choose_dtype(dtype, device))


def _choose_dtype(dtype: str | None, device: str) -> str:
    """Default to a precision in which self-attention has a fused kernel."""
    if device == 'cpu':
        return dtype or 'fp32'
    if torch.cuda.get_device_capability(device) >= (8, 0):
        return dtype or 'bf16'
    if dtype == 'bf16':
        warnings.warn(
            'A card below sm_80 has no fused attention in bf16, so every '
            'speed-up will be too high. Use --dtype fp16.',
            stacklevel=2,
        )
    return dtype or 'fp16'


def _refuse(reason: str, **arguments: object) -> None:
    for name, value in arguments.items():
        if value is not None:
            raise ValueError(f'--{name.replace("_", "-")} {reason}.')


def _new_folder(work_dir: str | Path) -> Path:
    """Create a folder named by the time, so that earlier results are kept."""
    Path(work_dir).mkdir(parents=True, exist_ok=True)
    stamp = time.strftime('%Y%m%d_%H%M%S')
    folder, numbers = Path(work_dir, stamp), count(1)
    while True:
        try:
            folder.mkdir()  # Of two commands at once, only one succeeds.
            return folder
        except FileExistsError:
            folder = Path(work_dir, f'{stamp}_{next(numbers)}')
