"""Running a function in several processes, under torchrun.

torchrun starts this module in each process, with the folder that holds the
pickled call. So the caller's script needs no ``__main__`` guard.
"""

import logging
import os
import pickle
import signal
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from mmengine.device import get_device
from mmengine.dist import init_dist, is_main_process
from torch import distributed
from torch.distributed import run as torchrun
from torch.distributed.elastic.multiprocessing import SignalException, errors
from torch.distributed.elastic.multiprocessing.api import SubprocessContext

from mmdicattn.compat.patching import replaced

from .device import (
    check_gpus,
    check_run,
    choose_device,
    on_device,
    select_device,
    state_device,
)
from .errors import explain
from .process import tune_process

_PATIENCE = 7 * 86400  # Seconds. One process may be done long before another.
_SAVED = 129, 130, 143  # The exit codes after SIGHUP, SIGINT and SIGTERM.


def launch(function: Callable[..., Any], arguments: Mapping[str, Any]) -> Any:
    """Call a command's function in ``arguments['nproc']`` new processes.

    Each gets the arguments with ``launcher='pytorch'``. Return the result of
    the first process on this node.
    """
    call = partial(function, **{**arguments, 'launcher': 'pytorch'})
    with on_device(arguments.get('device')), TemporaryDirectory() as folder:
        check_gpus(arguments['nproc'])
        pickled = pickle.dumps(sys.path) + pickle.dumps(call)
        Path(folder, 'call.pkl').write_bytes(pickled)
        _torchrun(arguments['nproc'], folder)
        return pickle.loads(Path(folder, 'result.pkl').read_bytes())


@contextmanager
def process_group(launcher: str, device: str | None) -> Iterator[str]:
    """Join the launcher's processes, if any, and yield this one's device.

    They talk over gloo, which suits results that are on the CPU.
    """
    if launcher == 'none':
        yield choose_device(device)
        return
    check_run(device or get_device(), distributed=True, amp=False)
    with on_device(device):
        chosen = select_device(device, launcher)
        init_dist(launcher, 'gloo', timeout=_PATIENCE)
        if is_main_process():
            state_device(device)
        yield chosen
    distributed.destroy_process_group()


def _torchrun(num_processes: int, folder: str) -> None:
    flags = [
        f'--nproc-per-node={num_processes}',
        f'--nnodes={os.environ.get("NNODES") or 1}',
        f'--node-rank={os.environ.get("NODE_RANK") or 0}',
        f'--master-addr={os.environ.get("MASTER_ADDR") or "127.0.0.1"}',
        f'--master-port={os.environ.get("PORT") or 29500}',
        '--monitor-interval=0.1',  # torch 2.1 would wait for 5 seconds.
    ]
    args = torchrun.parse_args([*flags, '--module', __name__, folder])
    try:
        with _keeping_signals(), _without_logging():
            torchrun.run(args)
    except SignalException as stop:
        raise SystemExit(128 + stop.sigval) from None
    except errors.ChildFailedError as error:
        for mistake in sorted(Path(folder).glob('mistake*.txt')):
            if message := mistake.read_text('utf-8', 'surrogateescape'):
                raise ValueError(message) from None
        rank, failure = min(error.failures.items(), key=_likely_cause)
        code = failure.exitcode
        if code in _SAVED:
            raise SystemExit(code) from None
        how = f'with code {code}' if code > 0 else f'by signal {-code}'
        raise ValueError(
            f'Process {rank} ended {how}, so the others were stopped. Any '
            'message of its own is above.'
        ) from error


def _likely_cause(item: tuple[int, Any]) -> tuple[bool, bool, int]:
    """Order failures: torchrun's own SIGTERM last, and any other kill first.

    Their times alone do not tell, as those are in whole seconds.
    """
    code = item[1].exitcode or 0
    return code == -signal.SIGTERM, code >= 0, item[1].timestamp


@contextmanager
def _keeping_signals() -> Iterator[None]:
    """Keep ignoring what nohup ignores, and restore the handlers afterwards.

    torchrun sets its own just before it starts the processes, which inherit
    only what is still ignored then.
    """
    handlers = {x: signal.getsignal(x) for x in signal.valid_signals()}
    original = SubprocessContext._start

    def restore(only_ignored: bool) -> None:
        for number, handler in handlers.items():
            is_wanted = handler == signal.SIG_IGN or not only_ignored
            if is_wanted and signal.getsignal(number) != handler:
                signal.signal(number, handler or signal.SIG_DFL)

    def start(context: SubprocessContext) -> None:
        restore(only_ignored=True)
        original(context)

    try:
        with replaced(SubprocessContext, _start=start):
            yield
    finally:
        restore(only_ignored=False)


@contextmanager
def _without_logging() -> Iterator[None]:
    """Hide torchrun's banner, and its own account of a stop or a failure."""
    level = logging.root.manager.disable
    logging.disable()
    try:
        yield
    finally:
        logging.disable(level)


@errors.record  # It hands any traceback to the launcher.
def _work(folder: Path) -> None:
    rank = os.environ['LOCAL_RANK']
    try:
        with (folder / 'call.pkl').open('rb') as file:
            sys.path[:] = pickle.load(file)  # A config may import from it.
            result = pickle.load(file)()
    except Exception as error:
        if (message := explain(error)) is None:
            raise
        # The launcher shows it once, however many processes have it.
        mistake = folder / f'mistake{rank}.txt'
        mistake.write_text(message, 'utf-8', 'surrogateescape')
        sys.exit(1)
    if rank == '0':
        (folder / 'result.pkl').write_bytes(pickle.dumps(result))


if __name__ == '__main__':
    tune_process()
    _work(Path(sys.argv[1]))
