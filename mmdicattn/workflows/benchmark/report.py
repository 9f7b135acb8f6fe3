"""A benchmark's records as Markdown tables, a plot and a JSON file."""

import json
import platform
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from itertools import cycle
from pathlib import Path

import torch
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from mmdicattn import __version__
from mmdicattn.io.writer import atomic_file

from .measure import (
    FAILED,
    OK,
    ONNX,
    OUT_OF_MEMORY,
    TOO_SLOW,
    Record,
    Settings,
)

FORMAT = 1
_FAILURE_MARKERS = {OUT_OF_MEMORY: 'X', TOO_SLOW: '^', FAILED: 's'}
_DIC_ATTN_COLOURS = ('#d62728', '#000000', '#ff7f0e', '#8c1d82', '#8c564b')
# These colours of the tab20 colour map are easy to tell from Dic-Attn's.
_PEER_COLOURS = (0, 1, 4, 5, 8, 10, 12, 14, 16, 18)


def save(
    folder: Path, settings: Settings, records: list[Record], **more: object
) -> None:
    content = dict(
        format=FORMAT,
        mmdicattn=__version__,
        torch=torch.__version__,
        hardware=hardware(settings.device),
        settings=asdict(settings),
        **more,
        records=[dict(asdict(r), median_ms=r.median_ms) for r in records],
    )
    with atomic_file(folder / 'benchmark.json') as path:
        path.write_text(json.dumps(content, indent=1))


def hardware(device: str) -> str:
    if torch.device(device).type == 'cuda':
        return torch.cuda.get_device_name(device)
    info = Path('/proc/cpuinfo')
    text = info.read_text() if info.exists() else ''
    named = re.search(r'model name\s*: (.+)', text)
    processor = named[1] if named else platform.machine()
    threads = torch.get_num_threads()
    return f'{processor}, {threads} {"threads" if threads > 1 else "thread"}'


def describe(settings: Settings) -> str:
    compiled = 'compiled' if settings.compile else 'eager'
    text = f'{hardware(settings.device)}, {settings.dtype}, {compiled}'
    return f'{text}, CUDA graphs' if settings.cuda_graphs else text


def comparison_table(
    records: Sequence[Record],
    titles: Mapping[str, str],
    reference: str,
    floor_of: Callable[[str], str] | None = None,
) -> str:
    """Tabulate records of one input shape, with a row for each title."""
    found = {(record.name, record.mode): record for record in records}
    modes = list(dict.fromkeys(record.mode for record in records))
    times = {key: record.median_ms for key, record in found.items()}

    header = ['', 'Parameters', 'GMACs']
    for mode in modes:
        heading = 'ONNX Runtime' if mode == ONNX else mode.capitalize()
        header += [f'{heading} ms', 'Speed-up', 'MiB']
        if floor_of is not None:
            header.append('× floor')
    rows = [header]
    for name, title in titles.items():
        first = found[name, modes[0]]
        row = [title, f'{first.parameters:,}' if first.parameters else '']
        row.append(number(first.macs, 1e9))
        for mode in modes:
            record, time = found[name, mode], times[name, mode]
            row.append(number(time) or record.status)
            # A row without parameters times only a part of a model.
            compared = None if record.parameters is None else time
            row.append(ratio(times.get((reference, mode)), compared))
            row.append(number(record.peak_bytes, 2**20))
            if floor_of is not None:
                row.append(ratio(time, times.get((floor_of(name), mode))))
        rows.append(row)
    failures = dict.fromkeys(
        f'\n{titles.get(record.name, record.name)} failed: {record.reason}'
        for record in records
        if record.status == FAILED
    )
    return markdown(rows) + '\n' + ''.join(failures)


def time_share(records: Sequence[Record], name: str) -> str:
    """Say how much of the config's time goes to the row ``name``, if any."""
    times = {(r.name, r.mode): r.median_ms for r in records}
    parts = [
        f'{time / total:.0%} of {mode}'
        for (row, mode), time in times.items()
        if row == name and time and (total := times['config', mode])
    ]
    return f'\nThe last row is {" and ".join(parts)}.\n' if parts else ''


def scaling_table(records: Sequence[Record], titles: Mapping[str, str]) -> str:
    """Tabulate inference time and memory against the number of tokens."""
    found = {(record.name, record.shape[1]): record for record in records}
    counts = sorted({count for _, count in found})
    rows = [['ms / MiB', *(f'{count:,}' for count in counts)]]
    for name, title in titles.items():
        cells = (
            f'{number(r.median_ms)} / {number(r.peak_bytes, 2**20)}'
            if r.median_ms
            else r.status
            for r in (found[name, count] for count in counts)
        )
        rows.append([title, *cells])
    return markdown(rows) + '\n'


def number(value: float | None, unit: float = 1) -> str:
    """Format to three significant digits, and from 100 up as an integer."""
    if value is None:
        return ''
    value /= unit
    return f'{value:,.0f}' if value >= 99.95 else f'{value:#.3g}'


def ratio(numerator: float | None, denominator: float | None) -> str:
    return number(numerator / denominator) if numerator and denominator else ''


def markdown(rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rule = ['-' * widths[0]] + ['-' * (w - 1) + ':' for w in widths[1:]]
    lines = []
    for title, *cells in (rows[0], rule, *rows[1:]):
        padded = [title.ljust(widths[0]), *map(str.rjust, cells, widths[1:])]
        lines.append(f'| {" | ".join(padded)} |')
    return '\n'.join(lines)


def plot(
    path: Path,
    records: Sequence[Record],
    titles: Mapping[str, str],
    caption: str,
) -> None:
    """Plot inference time and memory against the number of tokens."""
    figure = Figure(figsize=(12, 5.4), layout='constrained')
    time_axes, memory_axes = figure.subplots(1, 2)
    our_colours = cycle(_DIC_ATTN_COLOURS)
    peer_colours = cycle(colormaps['tab20'](i) for i in _PEER_COLOURS)
    failures: list[Record] = []
    for name, title in titles.items():
        row = [record for record in records if record.name == name]
        row.sort(key=lambda record: record.shape)
        done = [record for record in row if record.status == OK]
        bold = title.startswith('Dic-Attn')
        colour = next(our_colours) if bold else next(peer_colours)
        for axes, values in (
            (time_axes, [r.median_ms or 0 for r in done]),
            (memory_axes, [(r.peak_bytes or 0) / 2**20 for r in done]),
        ):
            axes.plot(
                [record.shape[1] for record in done],
                values,
                '.-' if bold else '.--',
                color=colour,
                linewidth=2.2 if bold else 1.3,
                label=title,
            )
        # A marker at the top shows the row's first size without a result.
        if failure := next((r for r in row if r.status != OK), None):
            beside = sum(other.shape == failure.shape for other in failures)
            failures.append(failure)
            for axes in (time_axes, memory_axes):
                axes.plot(
                    failure.shape[1] / 1.25**beside,
                    0.97,
                    _FAILURE_MARKERS[failure.status],
                    color=colour,
                    markersize=8,
                    transform=axes.get_xaxis_transform(),
                )

    counts = sorted({record.shape[1] for record in records})
    for axes, label in (
        (time_axes, 'Inference time (ms)'),
        (memory_axes, 'Peak memory (MiB)'),
    ):
        axes.set(xscale='log', yscale='log', xlabel='Tokens', ylabel=label)
        axes.set_xticks(counts, [f'{count:,}' for count in counts])
        axes.set_xlim(counts[0] / 1.4, counts[-1] * 1.4)
        axes.set_ymargin(0.1)
        axes.set_xticks([], minor=True)
        axes.yaxis.set_major_formatter('{x:,g}')
        axes.grid(alpha=0.25)
    markers = [
        Line2D([], [], color='grey', marker=marker, linestyle='', label=status)
        for status, marker in _FAILURE_MARKERS.items()
        if any(record.status == status for record in failures)
    ]
    handles = time_axes.get_legend_handles_labels()[0] + markers
    figure.legend(handles=handles, loc='outside right center', frameon=False)
    figure.suptitle(caption, parse_math=False)
    with atomic_file(path) as partial:
        figure.savefig(partial, format='png', dpi=110)
