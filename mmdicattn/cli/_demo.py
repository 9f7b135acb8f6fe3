"""``demo``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path


def arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--work-dir', type=Path, default='work_dirs/demo', help='(%(default)s)'
    )


def run(args: Namespace) -> None:
    from ..apis._demo import demo

    demo(args.work_dir, args.cfg_options)
