"""Measuring one row's time, peak memory and multiply-adds."""

import os
import re
import sys
import time
import traceback
import tracemalloc
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.flop_counter import FlopCounterMode

DTYPES = dict(fp32=torch.float32, bf16=torch.bfloat16, fp16=torch.float16)
ONNX = 'onnx'  # The mode of inference in ONNX Runtime.
OK, FAILED = 'ok', 'failed'
OUT_OF_MEMORY, TOO_SLOW = 'out of memory', 'too slow'
# A sample is the mean of enough calls to fill this time.
_SAMPLE_SECONDS = 0.1

Step = Callable[[], object]


@dataclass
class Settings:
    """The settings that all rows are measured with."""

    device: str
    dtype: str
    compile: bool = False
    cuda_graphs: bool = False
    modes: Sequence[str] = ('inference', 'training')
    repeats: int = 5
    time_limit: float = 60


@dataclass
class Record:
    """The measurements of one row, in one mode and at one input shape."""

    name: str
    part: str  # 'layer', 'floor', 'backbone', 'network', 'model' or 'file'
    shape: tuple[int, ...]
    mode: str  # 'inference', 'training' or 'onnx'
    parameters: int | None = None
    macs: int | None = None
    status: str = OK
    reason: str | None = None
    peak_bytes: int | None = None
    samples_ms: list[float] = field(default_factory=list)
    traceback: str | None = None

    @property
    def median_ms(self) -> float | None:
        measured = self.status == OK and self.samples_ms
        return median(self.samples_ms) if measured else None


class Job(NamedTuple):
    """A record to fill in, and a function that builds the step to time."""

    record: Record
    prepare: Callable[[], Step]


def measure(jobs: Sequence[Job], settings: Settings) -> None:
    """Fill in the records of jobs that share a mode.

    The jobs are timed in turns, so that a change in the machine's speed
    affects them all equally.
    """
    if settings.compile:
        torch.compiler.reset()
    # The graphs' outputs are never read, so they can share their memory.
    pool = torch.cuda.graph_pool_handle() if settings.cuda_graphs else None
    ready = []
    with (
        _memory_limit(settings.device),
        torch.set_grad_enabled(jobs[0].record.mode == 'training'),
    ):
        for record, prepare in jobs:
            if record.status != OK:
                continue
            _show_progress(f'Warming up {record.name}, {record.mode}')
            with record_failure(record):
                torch.manual_seed(0)
                step = prepare()
                step()
                if record.mode != ONNX:  # Its memory is not torch's.
                    record.peak_bytes = peak_bytes(step, settings.device)
                # A graph cannot replay the Python code in a model's step.
                if pool is not None and record.part != 'model':
                    step = _capture_graph(step, pool)
                ready.append((record, step))
            if pool is not None and record.status != OK:
                # A capture that failed may still hold the old pool.
                pool = torch.cuda.graph_pool_handle()
        for turn in range(settings.repeats):
            for record, step in ready:
                spent = sum(record.samples_ms) / 1e3
                if record.status != OK or spent > settings.time_limit:
                    continue
                _show_progress(
                    f'Timing {record.name}, {record.mode}, round {turn + 1}'
                )
                with record_failure(record):
                    seconds = seconds_per_call(step, settings.device)
                    record.samples_ms.append(1e3 * seconds)
    _show_progress('')


def set_mode(module: nn.Module, mode: str, settings: Settings) -> None:
    module.train(mode == 'training')
    if settings.compile and mode != ONNX:
        module.compile(dynamic=False)


def make_step(
    forward: Callable[[], Tensor], leaves: Sequence[Tensor], mode: str
) -> Step:
    """Return ``forward``, followed in training by a backward pass."""
    if mode == 'inference':
        return forward
    upstream: list[Tensor] = []
    leaves = [leaf for leaf in leaves if leaf.requires_grad]

    def step() -> object:
        output = forward()
        if not upstream:
            upstream.append(torch.randn_like(output))
        return torch.autograd.grad(output, leaves, upstream, allow_unused=True)

    return step


def _show_progress(progress: str) -> None:
    """Print a progress line, without a thread that would disturb timing."""
    if sys.stderr.isatty():
        print(f'\r\x1b[K{progress}', end='', file=sys.stderr, flush=True)


def synchronized_time(device: str) -> float:
    """Wait for the device's queued work, and return the time."""
    if torch.device(device).type == 'cuda':
        torch.cuda.synchronize(device)
    return time.perf_counter()


def seconds_per_call(step: Step, device: str) -> float:
    """Return a call's mean time. The earlier, shorter loops are a warm-up."""
    calls = 1
    while True:
        start = synchronized_time(device)
        for _ in range(calls):
            step()
        seconds = synchronized_time(device) - start
        if seconds >= _SAMPLE_SECONDS:
            return seconds / calls
        calls = max(2 * calls, int(1.2 * calls * _SAMPLE_SECONDS / seconds))


def _capture_graph(step: Step, pool: Any) -> Step:
    # Libraries set up their workspaces on the first use of a stream.
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        step()
        with torch.cuda.graph(graph, pool=pool, stream=stream):
            step()
    # The graph reads the step's tensors, so the step must stay alive.
    return lambda _step=step: graph.replay()  # type: ignore[misc]


@contextmanager
def record_failure(record: Record) -> Iterator[None]:
    """Store an exception in the record, so that the other rows still run."""
    try:
        yield
    except Exception as error:
        record.status = OUT_OF_MEMORY if _is_out_of_memory(error) else FAILED
        lines = str(error).strip().splitlines() or [type(error).__name__]
        record.reason, record.traceback = lines[0], traceback.format_exc()
        record.peak_bytes = None


def _is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, MemoryError | torch.OutOfMemoryError) or bool(
        re.search("can't allocate memory|bad_alloc|out of memory", str(error))
    )


def peak_bytes(step: Step, device: str) -> int:
    """Return the peak memory of a call, less what was allocated before it."""
    if torch.device(device).type == 'cuda':
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        step()
        return torch.cuda.max_memory_allocated(device) - before
    # The profiler would otherwise log each start and stop.
    os.environ.setdefault('KINETO_LOG_LEVEL', '6')
    with torch.autograd.profiler.profile(profile_memory=True) as profile:
        outside_torch = _numpy_bytes(step)
    changes = sorted(
        (event.start_ns(), event.nbytes())
        for event in profile.kineto_results.events()  # type: ignore[union-attr]
        if event.name() == '[memory]'
    )
    held = accumulate((size for _, size in changes), initial=0)
    return max(held) + outside_torch


def _numpy_bytes(step: Step) -> int:
    """Run a step, and return the size of the NumPy arrays in its result.

    Our segmentor returns its logits in such memory, which torch cannot see.
    """
    tracemalloc.start()
    try:
        _result = step()
        arrays = tracemalloc.DomainFilter(True, np.lib.tracemalloc_domain)
        traces = tracemalloc.take_snapshot().filter_traces([arrays]).traces
    finally:
        tracemalloc.stop()
    return sum(trace.size for trace in traces)


@contextmanager
def _memory_limit(device: str) -> Iterator[None]:
    """Make a too large allocation raise, before Linux kills the process."""
    if sys.platform != 'linux' or torch.device(device).type != 'cpu':
        yield
        return
    import resource  # Windows does not have this module.

    before = resource.getrlimit(resource.RLIMIT_DATA)
    used = _proc_bytes('/proc/self/status', 'VmData')
    limit = used + int(0.9 * _free_bytes())
    if before[0] != resource.RLIM_INFINITY:
        limit = min(limit, before[0])
    resource.setrlimit(resource.RLIMIT_DATA, (limit, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, before)


def _free_bytes() -> int:
    free = _proc_bytes('/proc/meminfo', 'MemAvailable')
    # A container has its own limit, in a file of cgroup v2 or v1.
    for name in ('memory.max', 'memory/memory.limit_in_bytes'):
        with suppress(OSError, ValueError):
            limit = int(Path('/sys/fs/cgroup', name).read_text())
            free = min(free, limit - _proc_bytes('/proc/self/status', 'VmRSS'))
    return free


def _proc_bytes(path: str, name: str) -> int:
    kibibytes = Path(path).read_text().split(f'{name}:')[1].split()[0]
    return 1024 * int(kibibytes)


def count_cost(
    module: nn.Module, shape: tuple[int, ...], *more: Any
) -> list[int]:
    """Count a module's parameters, and its multiply-adds in inference.

    This moves the module to the meta device, which discards its weights.
    """
    module.to('meta').eval()
    for part in module.modules():
        if isinstance(part, nn.LSTM):
            part.forward = partial(_lstm_products, part)  # type: ignore
    x = torch.empty(shape, device='meta')
    with torch.no_grad():
        module(x, *more)  # This caches Dic-Attn's solve, which is left out.
        with FlopCounterMode(display=False) as counter:
            module(x, *more)
    parameters = sum(p.numel() for p in module.parameters())
    return [parameters, counter.get_total_flops() // 2]


def _lstm_products(lstm: nn.LSTM, x: Tensor) -> tuple[Tensor, None]:
    """Do an LSTM's matrix products without its slow loop over the tokens."""
    for weight in lstm.parameters():
        if weight.ndim == 2:
            x.new_empty(*x.shape[:2], weight.shape[1]) @ weight.T
    width = lstm.hidden_size * (1 + lstm.bidirectional)
    return x.new_empty(*x.shape[:2], width), None
