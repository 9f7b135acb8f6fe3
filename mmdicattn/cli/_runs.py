"""``train`` and ``test``."""

import os
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial

from ..apis import _flags, _launch, _run
from ._shared import config_argument, count, switches


def run_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    config_argument(parser)
    add('--work-dir', help='for logs and checkpoints (work_dirs/CONFIG)')
    add(
        '--nproc',
        type=count,
        metavar='N',
        help='start N processes on this node; reads NNODES, NODE_RANK, '
        'MASTER_ADDR and PORT',
    )
    add(
        '--launcher',
        choices=['none', 'pytorch', 'slurm', 'mpi'],
        default='none',
        help='what started this process',
    )
    add('--local-rank', '--local_rank', type=int, default=0, help='set by it')
    switches(
        parser,
        amp='mixed precision: float16 on a GPU, bfloat16 on a CPU',
        no_pin_memory='do not pin batches in memory',
        no_persistent_workers='restart the data workers for every epoch',
    )


def train_arguments(parser: ArgumentParser) -> None:
    run_arguments(parser)
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CHECKPOINT',
        help="go on from CHECKPOINT, or from the work folder's latest",
    )
    switches(
        parser,
        no_validate='skip validation',
        auto_scale_lr='scale the learning rate with the total batch',
    )


def test_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    run_arguments(parser)
    add('checkpoint')
    switches(
        parser,
        tta='average over test-time augmentations',
        show='show predictions in a window',
    )
    add('--show-dir', help='write pictures of the predictions here')
    add('--interval', type=count, default=1, help='draw every n-th image')
    add('--wait-time', type=float, default=2, help='seconds for each window')
    add('--out', help='a folder for label maps, or a .pkl for class scores')
    add('--out-item', choices=['pred', 'metrics'], help='what --out gets')


def run(args: Namespace) -> None:
    # Read before any launch, so that a mistake is reported only once.
    if args.command == 'train':
        cfg = _flags.train_config(args)
        start(args, partial(_run.train, cfg, args.resume is not None))
    else:
        start(args, partial(_run.test, _flags.test_config(args), args))


def start(args: Namespace, work: Callable[[], None]) -> None:
    """Do the work here, or launch the processes that will."""
    if args.nproc and args.launcher == 'none':
        return _launch.launch(args.nproc, args.argv)
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    work()
