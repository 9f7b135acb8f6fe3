"""``predict``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..apis._config import load_config
from ._shared import device_argument, input_arguments


def arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    input_arguments(parser)
    add('--out-dir', type=Path, default='predictions', help='(%(default)s)')
    device_argument(parser)


def run(args: Namespace) -> None:
    from ..apis._predict import predict

    cfg = load_config(args.config, args.cfg_options)
    predict(
        cfg, args.checkpoint, args.inputs, args.out_dir, args.device, args.turn
    )
