"""Running a function in several processes, under torchrun.

torchrun starts this module in each process, with the folder that holds the
pickled call. So the caller's script needs no ``__main__`` guard.
"""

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

from .device import (
    check_gpus,
    check_run,
    choose_device,
    on_device,
    select_device,
    state_device,
)
from .errors import exit_on_mistake

_PATIENCE = 7 * 86400  # Seconds. One process may be done long before another.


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
    ]
    args = torchrun.parse_args([*flags, '--module', __name__, folder])
    handlers = {x: signal.getsignal(x) for x in signal.valid_signals()}
    try:
        torchrun.run(args)
    except SignalException as stop:
        raise SystemExit(128 + stop.sigval) from None
    except errors.ChildFailedError as error:
        rank, failure = error.get_first_failure()
        code = failure.exitcode
        if code - 128 in (signal.SIGINT, signal.SIGTERM):
            raise SystemExit(code) from None  # They saved before they exited.
        how = f'with code {code}' if code > 0 else f'by signal {-code}'
        raise ValueError(
            f'Process {rank} ended {how}, so the others were stopped. Any '
            'message of its own is above.'
        ) from error
    finally:  # torchrun would leave its signal handlers in the caller.
        for number, handler in handlers.items():
            if signal.getsignal(number) != handler:
                signal.signal(number, handler or signal.SIG_DFL)


@errors.record  # It hands any traceback to the launcher.
def _work(folder: Path) -> None:
    with (folder / 'call.pkl').open('rb') as file:
        sys.path[:] = pickle.load(file)  # A config may import from it.
        result = pickle.load(file)()
    if os.environ['LOCAL_RANK'] == '0':
        (folder / 'result.pkl').write_bytes(pickle.dumps(result))


if __name__ == '__main__':
    with exit_on_mistake():
        _work(Path(sys.argv[1]))
