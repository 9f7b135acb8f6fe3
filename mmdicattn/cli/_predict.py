"""``predict``."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from ..apis._config import load_config, override
from ..apis._inputs import Reading
from ..apis._saved_config import config_in
from ._shared import device_argument, input_arguments


def arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    parser.epilog = 'A .pth file from training needs no config before it.'
    input_arguments(parser)
    add('--out-dir', type=Path, default='predictions', help='(%(default)s)')
    device_argument(parser)


def run(args: Namespace) -> None:
    from ..apis._predict import predict

    if args.config == args.checkpoint:
        cfg = config_in(args.checkpoint)
        override(cfg, args.cfg_options or {})
    else:
        cfg = load_config(args.config, args.cfg_options)
    reading = Reading(args.turn, args.image_bits)
    predict(
        cfg, args.checkpoint, args.inputs, args.out_dir, args.device, reading
    )
