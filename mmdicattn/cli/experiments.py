"""The commands that run experiments."""

import sys
from argparse import ArgumentParser
from pathlib import Path
from typing import Any

from .arguments import (
    count,
    device_argument,
    image_size,
    switches,
    token_shape,
    workflow,
)


def reproduce_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_reproduce)
    add = parser.add_argument
    add(
        'name',
        help='ade20k, camvid, table2, fig2, ablation, table3, table4, '
        'modelnet40, compact, frontier or camvid480',
    )
    add(
        '--schedule',
        choices=['full', 'small', 'short', 'smoke'],
        default='full',
        help='small trains narrow CIFAR models on a CPU; short suits a few '
        'GPU minutes a run; smoke only shows that the experiment runs '
        '(%(default)s)',
    )
    add('--rows', nargs='+', metavar='ROW', help='run only these rows')
    add(
        '--seeds',
        type=count,
        metavar='N',
        help='1, or mostly 3 in full and small',
    )
    add('--lrs', nargs='+', type=float, metavar='LR', help='rates to search')
    add('--work-dir', default='work_dirs/reproduce', help='(%(default)s)')
    add(
        '--nproc',
        type=count,
        default=1,
        metavar='N',
        help='share each batch among N processes',
    )
    add(
        '--data-note',
        default='',
        metavar='TEXT',
        help='for the records: how your copy differs from the original',
    )
    switches(
        parser,
        amp='train in mixed precision',
        dry_run='check the rows, say how long they would take, and stop',
    )


def _reproduce(**arguments: Any) -> None:
    try:
        workflow('reproduce')(**arguments)
    except KeyboardInterrupt:
        sys.exit('\nStopped. The same command resumes from here.')


def benchmark_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=workflow('benchmark'))
    add = parser.add_argument
    add('config', nargs='?', help='time its model instead of single layers')
    add(
        '--shape',
        type=token_shape,
        metavar='BxNxC',
        help="the table's images, tokens and channels (1x16384x512)",
    )
    add(
        '--tokens',
        type=count,
        nargs='*',
        metavar='N',
        help="the plot's sizes (256 to 262144); give none to skip the plot",
    )
    add(
        '--mixers',
        nargs='+',
        metavar='NAME',
        help='rows to time beside fused self-attention, such as dicattn ridge '
        'hamburger (all of Table 1)',
    )
    add(
        '--size',
        type=image_size,
        nargs='+',
        metavar='HxW',
        help="image sizes for CONFIG (the config's training size)",
    )
    add(
        '--points',
        type=count,
        nargs='+',
        metavar='N',
        help="cloud sizes for CONFIG (the config's training size)",
    )
    add(
        '--rivals',
        nargs='+',
        metavar='CONFIG',
        help='time these beside CONFIG, in place of its baselines',
    )
    add(
        '--files',
        nargs='+',
        metavar='SIDE.FORMAT',
        help='time predict on generated files, such as 6144.tif 16384.png',
    )
    device_argument(parser)
    add(
        '--dtype',
        choices=['fp32', 'bf16', 'fp16'],
        help='(bf16 on a GPU, fp16 on one below sm_80, fp32 on a CPU)',
    )
    switches(
        parser,
        compile='run every row through torch.compile',
        cuda_graphs='replay layers and backbones as CUDA graphs',
        onnx='also time each network in ONNX Runtime',
        inference_only='do not time training',
    )
    add('--repeats', type=count, default=5, help='samples (%(default)s)')
    add(
        '--time-limit',
        type=count,
        default=60,
        metavar='SECONDS',
        help='skip a size at which a call would take longer, and stop '
        'repeating a row that has (%(default)s)',
    )
    add('--work-dir', default='work_dirs/benchmark', help='(%(default)s)')


def demo_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=workflow('demo'))
    parser.add_argument('--work-dir', type=Path, help='(work_dirs/demo)')
    device_argument(parser)
