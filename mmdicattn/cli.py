"""The ``mmdicattn`` command: argument parsing only."""

import os
import re
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Sequence
from pathlib import Path

from mmengine.config import DictAction

from . import __version__
from .apis import _errors, _flags, _launch, _run
from .apis._config import load_config

__all__ = ['main']


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command line ``mmdicattn ARGV``."""
    argv = sys.argv[1:] if argv is None else argv
    args = _parser().parse_args(argv)
    try:
        _dispatch(args, argv)
    except Exception as error:
        if (message := _errors.explain(error)) is None:
            raise
        sys.exit(f'mmdicattn: error: {message}')


def _dispatch(args: Namespace, argv: Sequence[str]) -> None:
    if args.command == 'demo':
        from .apis._demo import demo

        return demo(args.work_dir, args.cfg_options)
    if args.command == 'benchmark':
        from .apis._benchmark import benchmark

        return benchmark(args)
    if args.command == 'predict':
        from .apis._predict import predict

        cfg = load_config(args.config, args.cfg_options)
        return predict(
            cfg, args.checkpoint, args.images, args.out_dir, args.device
        )

    # Read before any launch, so that a mistake is reported only once.
    training = args.command == 'train'
    cfg = _flags.train_config(args) if training else _flags.test_config(args)
    if args.nproc and args.launcher == 'none':
        return _launch.launch(args.nproc, argv)
    os.environ.setdefault('LOCAL_RANK', str(args.local_rank))
    return _run.train(cfg) if training else _run.test(cfg, args)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        'mmdicattn', description='Dictionary-learning attention.'
    )
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(dest='command', required=True)
    for name, summary, add_arguments in (
        ('train', 'train a model', _train_arguments),
        ('test', 'score a checkpoint', _test_arguments),
        ('predict', 'segment or classify images', _predict_arguments),
        ('benchmark', 'time token mixers or a model', _benchmark_arguments),
        ('demo', 'train a Segmenter on generated scenes', _demo_arguments),
    ):
        command = commands.add_parser(name, help=summary, description=summary)
        add_arguments(command)
        command.add_argument(
            '--cfg-options',
            nargs='+',
            action=DictAction,
            metavar='KEY=VALUE',
            help='override the config, as in train_cfg.max_iters=100',
        )
    return parser


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f'expected a number from 1 up, got {text!r}')
    return int(text)


def _sides(text: str) -> tuple[int, ...]:
    sides = re.split('[x×]', text.lower())
    return tuple(_count(side.strip()) for side in sides)


def _token_shape(text: str) -> tuple[int, ...]:
    if len(sides := _sides(text)) != 3:
        raise ArgumentTypeError(
            f'expected images x tokens x channels, as 8x1024x192, got {text!r}'
        )
    return sides


def _image_size(text: str) -> tuple[int, ...]:
    if len(sides := _sides(text)) > 2:
        raise ArgumentTypeError(f'expected 512 or 512x1024, got {text!r}')
    return sides[0], sides[-1]


def _switches(parser: ArgumentParser, **helps: str) -> None:
    for name, text in helps.items():
        flag = '--' + name.replace('_', '-')
        parser.add_argument(flag, action='store_true', help=text)


def _config_argument(parser: ArgumentParser) -> None:
    parser.add_argument('config', help='a file, or a shipped config by name')


def _run_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _config_argument(parser)
    add('--work-dir', help='for logs and checkpoints (work_dirs/CONFIG)')
    add(
        '--nproc',
        type=_count,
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
    _switches(
        parser,
        amp='mixed precision: float16 on a GPU, bfloat16 on a CPU',
        no_pin_memory='do not pin batches in memory',
        no_persistent_workers='restart the data workers for every epoch',
    )


def _train_arguments(parser: ArgumentParser) -> None:
    _run_arguments(parser)
    parser.add_argument(
        '--resume',
        nargs='?',
        const='auto',
        metavar='CHECKPOINT',
        help="go on from CHECKPOINT, or from the work folder's latest",
    )
    _switches(
        parser,
        no_validate='skip validation',
        auto_scale_lr='scale the learning rate with the total batch',
    )


def _test_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _run_arguments(parser)
    add('checkpoint')
    _switches(
        parser,
        tta='average over test-time augmentations',
        show='show predictions in a window',
    )
    add('--show-dir', help='write pictures of the predictions here')
    add('--interval', type=_count, default=1, help='draw every n-th image')
    add('--wait-time', type=float, default=2, help='seconds for each window')
    add('--out', help='a folder for label maps, or a .pkl for class scores')
    add('--out-item', choices=['pred', 'metrics'], help='what --out gets')


def _predict_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    _config_argument(parser)
    add('checkpoint')
    add('images', type=Path, help='an image, or a folder of them')
    add('--out-dir', type=Path, default='predictions', help='(%(default)s)')
    add('--device', help='such as cpu or cuda:1 (a GPU if there is one)')


def _benchmark_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add('config', nargs='?', help='time its model instead of single layers')
    add(
        '--shape',
        type=_token_shape,
        metavar='BxNxC',
        help="the table's images, tokens and channels (1x16384x512)",
    )
    add(
        '--tokens',
        type=_count,
        nargs='*',
        metavar='N',
        help="the plot's sizes (256 to 262144); give none to skip the plot",
    )
    add(
        '--mixers',
        nargs='+',
        metavar='NAME',
        help='rows to time beside fused self-attention, such as dicattn ridge '
        'hamburger (all)',
    )
    add(
        '--size',
        type=_image_size,
        nargs='+',
        metavar='HxW',
        help="image sizes for CONFIG (the config's training size)",
    )
    add('--device', help='such as cpu or cuda:1 (a GPU if there is one)')
    add(
        '--dtype',
        choices=['fp32', 'bf16', 'fp16'],
        help='(bf16 on a GPU, fp32 on a CPU)',
    )
    _switches(
        parser,
        compile='run every row through torch.compile',
        cuda_graphs='replay layers and backbones as CUDA graphs',
        inference_only='do not time training',
    )
    add('--repeats', type=_count, default=5, help='samples (%(default)s)')
    add(
        '--time-limit',
        type=_count,
        default=60,
        metavar='SECONDS',
        help='skip a size at which a call would take longer, and stop '
        'repeating a row that has (%(default)s)',
    )
    add(
        '--work-dir',
        type=Path,
        default='work_dirs/benchmark',
        help='(%(default)s)',
    )


def _demo_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--work-dir', type=Path, default='work_dirs/demo', help='(%(default)s)'
    )
