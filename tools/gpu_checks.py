"""The measurements of gpu_report.py, which runs each in its own process."""

import faulthandler
import os
import platform
import signal
import sys
import traceback
from argparse import ArgumentParser
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from importlib.metadata import distributions
from itertools import product
from pathlib import Path
from subprocess import getoutput
from tempfile import TemporaryDirectory
from textwrap import indent
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from mmdicattn import DicAttn
from mmdicattn.ops import reference
from mmdicattn.runtime.runner import running
from mmdicattn.workflows.benchmark import TABLE_1, choose_settings, layers
from mmdicattn.workflows.benchmark.measure import (
    DTYPES,
    Job,
    Record,
    Settings,
    Step,
    measure,
)
from mmdicattn.workflows.benchmark.report import (
    describe,
    hardware,
    markdown,
    number,
    ratio,
)
from mmdicattn.workflows.train import train_config

DEVICE = 'cuda' if torch.cuda.is_available() else 'cpu'
PACKAGES = 'torch', 'triton', 'mm', 'onedl', 'nvidia-cudnn', 'nvidia-nccl'
# These are the target speed-ups over fused self-attention on an H100.
GOALS = {
    ('ridge', 'inference'): 20,
    ('ridge', 'training'): 6,
    ('dicattn', 'inference'): 7,
    ('dicattn', 'training'): 3.5,
    ('segmenter_dicattn_ade20k', 'training'): 1,
}
# Each dtype has a width, and bounds on the three errors of `relative_errors`.
# Rounding moves a few codes across the threshold, where the gradient jumps.
ERROR_CASES = {
    'fp32': (64, 1e-4, 0.02, 0.02),
    'fp16': (192, 4e-3, 0.1, 0.1),
    'bf16': (512, 0.03, 0.2, 0.2),
}

failures: list[str] = []


@cache
def why_no_gpu() -> str | None:
    if DEVICE == 'cpu':
        return 'torch finds no CUDA device'
    try:
        torch.cuda.mem_get_info()
    except RuntimeError:
        return 'torch claims a CUDA device, but no driver answers for it'
    return None


def machine() -> Iterator[str]:
    if why_no_gpu():
        yield (
            f"> **No figure in this report is a GPU's: {why_no_gpu()}.** The "
            'sizes are small, and the figures only show that the code runs.'
        )
    if DEVICE == 'cpu':
        yield 'Triton and `pytest --gpu` need CUDA, and are left out.'
    versions = {
        f'{package.name} {package.version}'
        for package in distributions()
        if (package.name or '').startswith(PACKAGES)
    }
    rows = [
        f'{platform.platform()}, Python {platform.python_version()}',
        f'{hardware("cpu")} for torch',
        f'torch is built for CUDA {torch.version.cuda}',
        *sorted(versions),
        f'Commit: {getoutput("git describe --always --dirty")}',
    ]
    yield indent('\n'.join(rows), '    ')
    query = 'name,driver_version,compute_cap,memory.total,memory.used'
    cards = getoutput(f'nvidia-smi --query-gpu={query} --format=csv')
    yield f'From nvidia-smi:\n\n{indent(cards, "    ")}'
    if DEVICE == 'cuda':
        count = torch.cuda.device_count()
        yield f'torch sees {count} cards, and times `{hardware(DEVICE)}`.'


def time_layers(*names: str) -> Iterator[str]:
    shape = (1, 256, 64) if why_no_gpu() else TABLE_1
    chosen = layers.choose_mixers(names, DEVICE)
    eager = choose_settings(DEVICE)
    # The layer's kernels are so short that launching them takes longer.
    graphed = [replace(eager, cuda_graphs=True)] if DEVICE == 'cuda' else []
    plain = [eager, *graphed]
    compiled = replace(plain[-1], compile=True, modes=['inference'])
    titles = [layers.MIXERS[name].title for name in chosen]
    for settings in (*plain, compiled):
        for mode in settings.modes:
            records = layers.measure_layers(
                chosen, shape, mode, settings, earlier=[], with_floors=False
            )
            yield from speed_table(records, titles, settings)


def time_training_step(compiled: bool) -> Iterator[str]:
    yield (
        "The Runner's `train_step` under `--amp`: upload, forward, loss, "
        'backward, clipping and optimiser, without hooks or data loading.'
    )
    dtype = 'fp16' if DEVICE == 'cuda' else 'bf16'
    settings = replace(choose_settings(DEVICE), dtype=dtype, compile=compiled)
    side = 64 if why_no_gpu() else 512
    names = 'segmenter_sa_ade20k', 'segmenter_dicattn_ade20k'
    with TemporaryDirectory() as folder:
        jobs = [
            Job(
                Record(name, 'model', (1, 3, side, side), 'training'),
                partial(runner_step, name, Path(folder, name), side, compiled),
            )
            for name in names
        ]
        measure(jobs, settings)
    yield from speed_table([job.record for job in jobs], names, settings)


def runner_step(config: str, folder: Path, side: int, compiled: bool) -> Step:
    """Train a few steps on one generated image, and return the next step."""
    pixels = np.random.default_rng(0).integers(151, size=(side, side, 3))
    for name, values in (
        ('images/training/0.jpg', pixels),
        ('annotations/training/0.png', pixels[..., 0]),
    ):
        (folder / name).parent.mkdir(parents=True)
        Image.fromarray(values.astype(np.uint8)).save(folder / name)

    steps = 'LoadImageFromFile', 'LoadAnnotations', 'PackSegInputs'
    options = {
        'compile': compiled,
        'log_level': 'ERROR',
        'default_hooks.checkpoint.save_last': False,
        'train_cfg.max_iters': 8,  # The loss scale settles meanwhile.
        'train_dataloader.num_workers': 0,
        'train_dataloader.dataset.data_root': str(folder),
        'train_dataloader.dataset.pipeline': [dict(type=x) for x in steps],
        'model.data_preprocessor.size': (side, side),
        'model.backbone.img_size': side,
    }
    if why_no_gpu():
        options['model.backbone.num_layers'] = 2
    cfg = train_config(
        config,
        work_dir=folder / 'run',
        amp=True,
        no_validate=True,
        cfg_options=options,
    )
    with running(cfg, 'train', None) as runner:
        model: Any = runner.train()
    batch = next(iter(runner.train_dataloader))
    return partial(model.train_step, batch, optim_wrapper=runner.optim_wrapper)


def speed_table(
    records: Sequence[Record], titles: Sequence[str], settings: Settings
) -> Iterator[str]:
    """Tabulate records, of which the first is fused self-attention's."""
    baseline = records[0]
    shape, mode = 'x'.join(map(str, baseline.shape)), baseline.mode
    yield f'{mode.capitalize()}, {shape}, on {describe(settings)}.{caveat()}'
    rows = [['', 'ms', 'MiB', 'Speed-up', 'Goal on an H100']]
    for title, record in zip(titles, records, strict=True):
        if record.traceback:
            yield failure(f'{title}, {mode}', record.traceback)
        goal = GOALS.get((record.name.removesuffix('-triton'), mode), '')
        time = number(record.median_ms) or record.status
        memory = number(record.peak_bytes, 2**20)
        speed_up = ratio(baseline.median_ms, record.median_ms)
        rows.append([title, time, memory, speed_up, str(goal)])
    yield markdown(rows)


def failure(name: str, cause: str) -> str:
    failures.append(name)
    return f'{name} failed:\n\n{indent(cause.rstrip(), "    ")}'


def caveat() -> str:
    return " **These figures are not a GPU's.**" if why_no_gpu() else ''


def check_accuracy() -> Iterator[str]:
    backends = ['torch']
    if DEVICE == 'cuda':
        # This raises without Triton, where the layer would fall back to torch.
        layers.choose_mixers(['ridge-triton'], DEVICE)
        backends.append('triton')
    yield (
        'Relative distances from the exact solution in float64, on 2 x 150 '
        'tokens under autocast. The elastic net takes 24 steps, so that it '
        'converges. The columns are the output, the gradient of the tokens, '
        f'and the worst gradient of a weight.{caveat()}'
    )
    for dtype, (width, *bounds) in ERROR_CASES.items():
        rows = [
            [f'{dtype}, width {width}', 'Output', 'Tokens', 'Weights'],
            ['Bound', *(f'{bound:.1e}' for bound in bounds)],
        ]
        for coder, backend in product(['ridge', 'elastic_net'], backends):
            name = f'{coder}, {backend}'
            try:
                found = relative_errors(coder, backend, width, dtype)
            except Exception:
                yield failure(f'{name}, {dtype}', traceback.format_exc())
                continue
            rows.append([name, *(f'{error:.1e}' for error in found)])
            if not np.less(found, bounds).all():
                yield failure(f'{name}, {dtype}', 'An error is out of bounds.')
        yield markdown(rows)


def relative_errors(
    coder: str, backend: str, width: int, dtype: str
) -> list[float]:
    """Return the errors of the output, and of the two kinds of gradient."""
    layer, x, upstream = seeded_inputs(coder, width, backend)
    with torch.autocast(DEVICE, DTYPES[dtype], enabled=dtype != 'fp32'):
        y = layer.to(DEVICE)(x.to(DEVICE))
    found = with_gradients(y, layer, x, upstream)
    output, tokens, *weights = (
        float((ours - true).norm() / true.norm())
        for ours, true in zip(
            found, reference_values(coder, width), strict=True
        )
    )
    return [output, tokens, np.max(weights)]


def seeded_inputs(
    coder: str, width: int, backend: str = 'torch'
) -> tuple[DicAttn, Tensor, Tensor]:
    """Return a seeded layer, its tokens and the gradient of its output."""
    torch.manual_seed(0)
    layer = DicAttn(width, coder=coder, steps=24, backend=backend)
    torch.nn.init.normal_(layer.atom_weights)
    x = torch.randn(2, 150, width, requires_grad=True)
    return layer, x, torch.randn_like(x)


@cache
def reference_values(coder: str, width: int) -> list[Tensor]:
    layer, x, upstream = seeded_inputs(coder, width)
    atoms = F.normalize(layer.dictionary.double(), dim=0)
    l1 = 0.0 if coder == 'ridge' else layer.l1
    codes = reference.exact_codes(x, atoms, l1, layer.l2)
    weights = layer.transform, layer.atom_weights, layer.log_scale.exp()
    y = reference._attend(codes, atoms, *weights)
    return with_gradients(y, layer, x, upstream)


def with_gradients(
    y: Tensor, layer: DicAttn, x: Tensor, upstream: Tensor
) -> list[Tensor]:
    leaves = [x, *layer.parameters()]
    gradients = torch.autograd.grad(y, leaves, upstream.to(y))
    return [tensor.detach().cpu().double() for tensor in (y, *gradients)]


CHECKS: dict[str, Callable[[], Iterator[str]]] = {
    'machine': machine,
    'layer-torch': partial(time_layers, 'ridge', 'dicattn'),
    'layer-triton': partial(time_layers, 'ridge-triton', 'dicattn-triton'),
    'errors': check_accuracy,
    'step-eager': partial(time_training_step, compiled=False),
    'step-compiled': partial(time_training_step, compiled=True),
}

if __name__ == '__main__':
    parser = ArgumentParser(description=__doc__)
    parser.add_argument('check', choices=CHECKS)
    check = CHECKS[parser.parse_args().check]
    path = os.environ.get('SECTION') or sys.stdout.fileno()
    # This shows where a check hangs, even inside a call to the driver.
    faulthandler.register(signal.SIGINT, chain=True)
    with open(path, 'w', encoding='utf-8') as section:
        for block in check():
            print(block, end='\n\n', file=section, flush=True)
    sys.exit('\n'.join(f'Failed: {name}' for name in failures) or 0)
