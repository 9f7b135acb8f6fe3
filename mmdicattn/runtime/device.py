"""Choosing the device of a command, checking it, and saying how to fix it."""

import os
import subprocess
import sys
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import torch
from mmengine.device import get_device

from mmdicattn.compat.runner_settings import runner_device

_PCI_DEVICES = Path('/sys/bus/pci/devices')
_NVIDIA, _DISPLAY = '0x10de', '0x03'  # A PCI vendor and class.
_LOCAL_RANKS = dict(
    mpi='OMPI_COMM_WORLD_LOCAL_RANK',
    pytorch='LOCAL_RANK',
    slurm='SLURM_LOCALID',
)
_CPU_HINT = (
    "To run on the CPU, pass --device cpu or set CUDA_VISIBLE_DEVICES=''."
)


def choose_device(device: str | None) -> str:
    """Check and state the device. It defaults to the best one here."""
    chosen = device or get_device()
    check_device(chosen)
    state_device(device)
    return chosen


def select_device(device: str | None, launcher: str) -> str:
    """Check only this process's GPU, to create no CUDA context on another."""
    if launcher == 'mpi':
        _complete_mpi_environment()
    if launcher != 'none':  # mmengine gives this GPU to the model.
        os.environ['LOCAL_RANK'] = os.environ.get(_LOCAL_RANKS[launcher], '0')
    check_gpus(1 if launcher == 'none' else _local_world_size(launcher))
    device = device or get_device()
    if device == 'cuda' and launcher != 'none':
        device = f'cuda:{os.environ["LOCAL_RANK"]}'
    check_device(device)
    if device.startswith('cuda:'):
        torch.cuda.set_device(device)
    return device


def on_device(device: str | None) -> AbstractContextManager[None]:
    """Make mmengine use the device that the user has named, if any."""
    return runner_device(device_type(device)) if device else nullcontext()


def state_device(device: str | None) -> None:
    """Print the device, and warn if the default misses a GPU."""
    print(f'Device: {device_name(device or get_device())}', file=sys.stderr)
    if not device and (warning := fallback_warning()):
        print(f'WARNING: {warning}', file=sys.stderr)


def device_name(device: str) -> str:
    if torch.device(device).type == 'cuda':
        return f'{device} ({torch.cuda.get_device_name(device)})'
    return device


def device_type(device: str) -> str:
    """Return 'cuda' for 'cuda:1', without touching the device."""
    try:
        return torch.device(device).type
    except RuntimeError:
        raise ValueError(
            f'The device {device!r} cannot be used: torch knows no such '
            'name. Give one such as cpu, cuda, cuda:1 or mps.'
        ) from None


def check_device(device: str) -> None:
    """Run a kernel: allocating works even on a GPU that torch cannot use."""
    on_cuda = device_type(device) == 'cuda'
    try:
        torch.ones(2, device=device).sum().item()
    except (AssertionError, ImportError, RuntimeError) as error:
        cause = str(error).split('\n')[0].split('. ')[0]
        advice = _cuda_advice(device, cause) if on_cuda else ''
        raise ValueError(
            f'The device {device!r} cannot be used ({cause}). '
            + f'{advice} {_CPU_HINT}'.strip()
        ) from error


def check_run(device: str, distributed: bool, amp: bool) -> None:
    """Refuse what the Runner cannot do on this device."""
    kind = device_type(device)
    if kind == 'mps' and amp:
        raise ValueError(
            "mmengine has no mixed precision on Apple's MPS. Drop --amp (or "
            'AmpOptimWrapper and fp16 in the config), or use the CPU.'
        )
    if kind == 'mps' and distributed:
        raise ValueError(
            "Apple's MPS serves one process. Drop --nproc and --launcher, or "
            'use the CPU.'
        )
    if distributed and kind == 'cuda' and device != 'cuda':
        raise ValueError(
            f'Each process takes a GPU of its own, so --device {device} '
            'cannot serve them. Choose the GPUs with CUDA_VISIBLE_DEVICES.'
        )


def check_gpus(num_processes: int) -> None:
    """On a node with GPUs, require a working one for each process."""
    num_gpus = torch.cuda.device_count()
    if num_gpus and not torch.cuda.is_available():
        raise ValueError(
            f'This node has {num_gpus} GPUs that torch {torch.__version__} '
            f'cannot use. {_installation_advice()} {_CPU_HINT}'
        )
    if 0 < num_gpus < num_processes:
        raise ValueError(
            f'{num_processes} processes need {num_processes} GPUs, and this '
            f'node has {num_gpus}. Ask for {num_gpus}, and raise '
            'train_dataloader.batch_size to keep the total batch. '
            f'{_CPU_HINT}'
        )


def fallback_warning() -> str | None:
    """Explain why the default is the CPU, if the machine has a GPU."""
    hidden = os.environ.get('CUDA_VISIBLE_DEVICES') in ('', '-1')
    if get_device() != 'cpu' or hidden or not _has_gpu():
        return None
    return (
        'RUNNING ON THE CPU, although this machine has a GPU: torch cannot '
        f'use it. {_installation_advice()} {_CPU_HINT}'
    )


def _complete_mpi_environment() -> None:
    if _LOCAL_RANKS['mpi'] not in os.environ:
        raise ValueError(
            "--launcher mpi is for a process that Open MPI's mpirun has "
            'started. To start the processes from here, pass --nproc.'
        )
    total = int(os.environ.get('OMPI_COMM_WORLD_SIZE', 1))
    if total <= _local_world_size('mpi'):
        os.environ.setdefault('MASTER_ADDR', '127.0.0.1')
    elif 'MASTER_ADDR' not in os.environ:
        raise ValueError(
            "On several nodes, --launcher mpi needs the first node's address. "
            'Give mpirun the flag -x MASTER_ADDR=HOST.'
        )


def _local_world_size(launcher: str) -> int:
    """Count this node's processes, as far as the launcher tells."""
    is_mpi = launcher == 'mpi'
    name = 'OMPI_COMM_WORLD_LOCAL_SIZE' if is_mpi else 'LOCAL_WORLD_SIZE'
    rank = int(os.environ.get(_LOCAL_RANKS[launcher], 0))
    return int(os.environ.get(name, rank + 1))


def _cuda_advice(device: str, cause: str) -> str:
    if not torch.cuda.is_available():
        return _installation_advice()
    count = torch.cuda.device_count()
    if (torch.device(device).index or 0) >= count:
        return f'The last GPU here is cuda:{count - 1}.'
    if 'no kernel image' in cause:
        major, minor = torch.cuda.get_device_capability(device)
        return (
            f'The {torch.cuda.get_device_name(device)} is sm_{major}{minor}, '
            f'and torch {torch.__version__} is built for '
            f'{", ".join(torch.cuda.get_arch_list())}. Install a build that '
            'covers it: an older CUDA for an older card (docs/devices.md).'
        )
    return 'See in nvidia-smi whether another program holds it.'


def _installation_advice() -> str:
    if not torch.backends.cuda.is_built():
        return (
            f'torch {torch.__version__} is built without CUDA. Install a CUDA '
            'build (docs/devices.md).'
        )
    if (driver := _driver_version()) is None:
        return (
            'No NVIDIA driver answers. Install one until nvidia-smi lists the '
            'GPU; a container must also be given it (docker run --gpus all).'
        )
    advice = (
        f'The driver is {driver}, and torch is built for CUDA '
        f'{torch.version.cuda}. If nvidia-smi shows an older CUDA, update the '
        'driver, or install a torch built for that CUDA (docs/devices.md).'
    )
    if (visible := os.environ.get('CUDA_VISIBLE_DEVICES')) is None:
        return advice
    return f'{advice} Also check CUDA_VISIBLE_DEVICES, which is {visible!r}.'


def _driver_version() -> str | None:
    """Ask nvidia-smi, which sees a GPU whatever torch is built for."""
    query = ['--query-gpu=driver_version', '--format=csv,noheader']
    try:
        answer = subprocess.check_output(
            ['nvidia-smi', *query], text=True, timeout=20
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return next(iter(answer.split()), None)


def _has_gpu() -> bool:
    if torch.cuda.device_count() or _driver_version():
        return True
    # Linux lists an NVIDIA card even when it has no driver.
    return any(
        vendor.read_text().startswith(_NVIDIA)
        and vendor.with_name('class').read_text().startswith(_DISPLAY)
        for vendor in _PCI_DEVICES.glob('*/vendor')
    )
