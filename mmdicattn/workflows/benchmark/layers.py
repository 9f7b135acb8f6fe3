"""Measuring single token mixers, which are the rows of Table 1.

The floor of a Dic-Attn row is the time of its matrix products alone.
"""

import math
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from functools import cache, partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mmdicattn.models.block import build_mixer, mixer_products
from mmdicattn.ops.fast import fused
from mmdicattn.ops.memory import keep_freed_memory
from mmdicattn.ops.onednn import linear
from mmdicattn.peers import OffsetAttention

from .measure import (
    DTYPES,
    OK,
    TOO_SLOW,
    Job,
    Record,
    Settings,
    Step,
    count_cost,
    make_step,
    measure,
    record_failure,
    set_mode,
)

Shape = tuple[int, int, int]
_FLOOR_ELEMENTS = 2**21


class Mixer(NamedTuple):
    title: str
    kind: str | type
    arguments: dict[str, Any] = {}
    products: int = 0  # The number of matrix products in its floor.


class _PublishedOffsetAttention(OffsetAttention):
    _max_weights = 2**62  # This computes all N x N weights at once.


def _dic_attn(title: str, products: int, **arguments: Any) -> Mixer:
    return Mixer(f'Dic-Attn, {title}', 'DicAttn', arguments, products)


REFERENCE = 'sa'
MIXERS = {
    'sa': Mixer('Self-attention, fused', 'SelfAttention'),
    'sa-unfused': Mixer('Self-attention, unfused', 'UnfusedSelfAttention'),
    'dual': Mixer('Dual attention', 'DualAttention'),
    'a2': Mixer('A2', 'DoubleAttention'),
    'acf': Mixer('ACF', 'ACFAttention'),
    'hamburger': Mixer('Hamburger', 'Hamburger'),
    'external': Mixer('External attention', 'ExternalAttention'),
    'window': Mixer('Shifted windows', 'ShiftedWindowAttention'),
    'neighborhood': Mixer('Dilated neighbourhoods', 'NeighborhoodAttention'),
    'lstm': Mixer('Bidirectional LSTM', 'BiLSTM'),
    'vars': Mixer('VARS-D', 'VARSD'),
    'offset': Mixer('Offset attention, in bands', 'OffsetAttention'),
    'offset-whole': Mixer(
        'Offset attention, whole', _PublishedOffsetAttention
    ),
    'ridge': _dic_attn('ridge', 2, coder='ridge'),
    'dicattn': _dic_attn('elastic net', 6),
    'dicattn-local': _dic_attn('local', 6, local=True),
    'ridge-triton': _dic_attn(
        'ridge, Triton', 2, coder='ridge', backend='triton'
    ),
    'dicattn-triton': _dic_attn('elastic net, Triton', 6, backend='triton'),
}


def choose_mixers(names: Sequence[str] | None, device: str) -> list[str]:
    """Return the rows to measure, in the table's order."""
    has_kernels = fused.serves(torch.empty(0, device=device))
    usable = [n for n in MIXERS if has_kernels or not n.endswith('-triton')]
    for name in names or ():
        if name not in MIXERS:
            raise ValueError(
                f'--mixers has no row {name!r}. Choose from: '
                f'{" ".join(usable)}.'
            )
        if name not in usable:
            raise ValueError(f'{name} needs a CUDA device and Triton.')
    # PCT's attention is not in Table 1.
    wanted = names or [n for n in usable if not n.startswith('offset')]
    return [n for n in usable if n in (REFERENCE, *wanted)]


def floor_of(name: str) -> str:
    return f'{MIXERS[name].products} products'


def measure_layers(
    names: Sequence[str],
    shape: Shape,
    mode: str,
    settings: Settings,
    earlier: Sequence[Record],
    with_floors: bool,
) -> list[Record]:
    """Measure the mixers at one input shape."""
    # All rows share one input, made where running out of memory is caught.
    tokens = cache(partial(_randn, settings, *shape))
    jobs = [
        Job(
            _new_record(name, shape, mode, settings, earlier),
            partial(_mixer_step, name, tokens, mode, settings),
        )
        for name in names
    ]
    floors = {floor_of(name): MIXERS[name].products for name in names}
    jobs += [
        Job(
            Record(floor, 'floor', shape, mode),
            partial(_floor_step, products, tokens, mode, settings),
        )
        for floor, products in floors.items()
        if with_floors and products
    ]
    measure(jobs, settings)
    return [job.record for job in jobs]


def _new_record(
    name: str,
    shape: Shape,
    mode: str,
    settings: Settings,
    earlier: Sequence[Record],
) -> Record:
    """Count the cost, and skip the row if a smaller size rules it out."""
    record = Record(name, 'layer', shape, mode)
    with record_failure(record):
        mixer, grid = _build(name, shape[2]), _grid(shape[1])
        record.parameters, record.macs = count_cost(mixer, shape, grid)
    if record.macs is None:
        return record

    same_row = [r for r in earlier if (r.name, r.mode) == (name, mode)]
    smaller = [r for r in same_row if r.shape < shape]
    last = max(smaller, key=lambda r: r.shape, default=None)
    if last is not None and last.status != OK:
        record.status = last.status
        record.reason = f'as at {last.shape[1]} tokens'
    elif last is not None and last.median_ms and last.macs:
        seconds = last.median_ms / 1e3 * record.macs / last.macs
        if seconds > settings.time_limit:
            record.status = TOO_SLOW
            record.reason = f'a call would take about {seconds:.0f} s'
    return record


def _grid(tokens: int) -> tuple[int, int]:
    """Return the most nearly square grid of that many tokens."""
    sides = range(1, math.isqrt(tokens) + 1)
    height = max(side for side in sides if tokens % side == 0)
    return height, tokens // height


def _build(name: str, width: int) -> torch.nn.Module:
    _, kind, arguments, _ = MIXERS[name]
    # In an odd block, windows are shifted and neighbourhoods dilated.
    kind = f'mmdicattn.{kind}' if isinstance(kind, str) else kind
    return build_mixer(dict(type=kind, **arguments), width, index=1)


def _randn(settings: Settings, *shape: int) -> Tensor:
    dtype = DTYPES[settings.dtype]
    return torch.randn(shape, device=settings.device, dtype=dtype)


def _mixer_step(
    name: str, tokens: Callable[[], Tensor], mode: str, settings: Settings
) -> Step:
    x = tokens().detach().requires_grad_(mode == 'training')
    mixer = _build(name, x.shape[2]).to(x)
    set_mode(mixer, mode, settings)
    grid = _grid(x.shape[1])

    def forward() -> Tensor:
        with nullcontext() if settings.compile else mixer_products(mixer, x):
            return mixer(x, grid)

    return make_step(forward, [x, *mixer.parameters()], mode)


def _floor_step(
    products: int, tokens: Callable[[], Tensor], mode: str, settings: Settings
) -> Step:
    """Return a step of matrix products alone, in the layer's library."""
    x = tokens().flatten(0, 1)
    weight = _randn(settings, x.shape[1], x.shape[1])
    weight.requires_grad_(trains := mode == 'training')
    # On a CPU, these outputs reuse memory, so that no time goes into pages.
    keep_freed_memory()
    length = max(_FLOOR_ELEMENTS // x.shape[1], 1) if x.is_cpu else len(x)
    chunks = [c.detach().requires_grad_(trains) for c in x.split(length)]

    def step() -> None:
        for chunk in chunks * products:
            y = linear(chunk, weight)
            if trains:
                torch.autograd.grad(y, (chunk, weight), chunk)

    return step
