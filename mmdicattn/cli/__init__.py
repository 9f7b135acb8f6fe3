"""The ``mmdicattn`` command: argument parsing only."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence

from mmengine.config import DictAction

from .. import __version__
from ..apis import _errors
from . import (
    _attack,
    _benchmark,
    _check_data,
    _convert,
    _demo,
    _export,
    _inspect,
    _new_config,
    _predict,
    _reproduce,
    _runs,
)

__all__ = ['main']

_COMMANDS = {
    'new-config': (
        'write a config for your own images',
        _new_config.arguments,
        _new_config.run,
    ),
    'check-data': (
        "read all of a config's data, and report what is wrong",
        _check_data.arguments,
        _check_data.run,
    ),
    'train': ('train a model', _runs.train_arguments, _runs.run),
    'test': ('score a checkpoint', _runs.test_arguments, _runs.run),
    'predict': (
        'segment or classify images, or classify clouds',
        _predict.arguments,
        _predict.run,
    ),
    'convert': (
        'start from a pretrained ViT',
        _convert.arguments,
        _convert.run,
    ),
    'export': ('write ONNX or slim weights', _export.arguments, _export.run),
    'inspect': (
        'draw what the layers have learned',
        _inspect.arguments,
        _inspect.run,
    ),
    'attack': (
        'score a classifier under attack',
        _attack.arguments,
        _attack.run,
    ),
    'reproduce': (
        "run one of the paper's experiments",
        _reproduce.arguments,
        _reproduce.run,
    ),
    'benchmark': (
        'time token mixers or a model',
        _benchmark.arguments,
        _benchmark.run,
    ),
    'demo': (
        'train a Segmenter on generated scenes',
        _demo.arguments,
        _demo.run,
    ),
}


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command line ``mmdicattn ARGV``."""
    argv = sys.argv[1:] if argv is None else argv
    if argv[1:] and argv[0] == 'predict' and argv[1].endswith('.pth'):
        if argv[2:] and argv[2].endswith('.pth'):  # From a pattern.
            sys.exit(
                'mmdicattn: error: predict takes one checkpoint, and got '
                f'{argv[1]} and {argv[2]}. Name the one that you want.'
            )
        argv = [*argv[:2], *argv[1:]]  # The checkpoint is its own config.
    args = _parser().parse_args(argv)
    args.argv = argv
    try:
        _COMMANDS[args.command][-1](args)
    except Exception as error:
        if (message := _errors.explain(error)) is None:
            raise
        sys.exit(f'mmdicattn: error: {message}')


def _parser() -> ArgumentParser:
    parser = ArgumentParser(
        'mmdicattn', description='Dictionary-learning attention.'
    )
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(dest='command', required=True)
    for name, (summary, add_arguments, _) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        add_arguments(command)
        if name == 'new-config':  # It reads none.
            continue
        command.add_argument(
            '--cfg-options',
            nargs='+',
            action=DictAction,
            metavar='KEY=VALUE',
            help='override the config, as in train_cfg.max_iters=100',
        )
    return parser
