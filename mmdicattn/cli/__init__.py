"""The ``mmdicattn`` command: argument parsing only.

Nothing here imports torch or OpenMMLab until a command runs.
"""

import os
import sys
from argparse import (
    SUPPRESS,
    Action,
    ArgumentParser,
    ArgumentTypeError,
    Namespace,
)
from collections.abc import Iterator, Sequence
from contextlib import nullcontext

from mmdicattn import __version__
from mmdicattn.runtime.errors import exit_on_mistake
from mmdicattn.runtime.process import tune_process

from . import checkpoints, experiments, training
from .arguments import dict_argument, overwrite_argument, switches

__all__ = ['main']

# Each function declares a command's arguments, and sets `run` to the function
# that takes them as keywords.
_COMMANDS = {
    'fit': (
        training.fit_command,
        'train and score a model on your own images',
    ),
    'new-config': (
        training.new_config_command,
        'write a config for your own images',
    ),
    'check-data': (
        training.check_data_command,
        "read all of a config's data, and report what is wrong",
    ),
    'train': (training.train_command, 'train a model'),
    'test': (training.test_command, 'score a checkpoint'),
    'predict': (
        checkpoints.predict_command,
        'segment or classify images, or classify clouds',
    ),
    'convert': (checkpoints.convert_command, 'start from a pretrained ViT'),
    'export': (checkpoints.export_command, 'write ONNX or slim weights'),
    'inspect': (
        checkpoints.inspect_command,
        'draw what the layers have learned',
    ),
    'attack': (training.attack_command, 'score a classifier under attack'),
    'reproduce': (
        experiments.reproduce_command,
        "run one of the paper's experiments",
    ),
    'benchmark': (
        experiments.benchmark_command,
        'time token mixers or a model',
    ),
    'demo': (
        experiments.demo_command,
        'train a Segmenter on generated scenes',
    ),
}
_END_OF_LIST = '--_end-of-list'


def main(argv: Sequence[str] | None = None) -> None:
    """Run the command line ``mmdicattn ARGV``."""
    argv = sys.argv[1:] if argv is None else argv
    tune_process()
    if not argv or argv[0] not in _COMMANDS:
        _overview().parse_args(argv[:1])  # It prints help or an error.
    name, *words = argv
    with exit_on_mistake():  # --cfg-options needs mmengine.
        arguments = vars(_parse(_parser(name), words))
    run, traceback = arguments.pop('run'), arguments.pop('traceback')
    if 'local_rank' in arguments:  # mmengine reads it from the environment.
        os.environ.setdefault('LOCAL_RANK', str(arguments.pop('local_rank')))
    with nullcontext() if traceback else exit_on_mistake():
        run(**arguments)


def _overview() -> ArgumentParser:
    parser = ArgumentParser(
        'mmdicattn', description='Dictionary-learning attention.'
    )
    parser.add_argument('--version', action='version', version=__version__)
    commands = parser.add_subparsers(dest='command', required=True)
    for name, (_, summary) in _COMMANDS.items():
        commands.add_parser(name, help=summary)
    return parser


def _parser(name: str) -> ArgumentParser:
    declare, summary = _COMMANDS[name]
    parser = ArgumentParser(f'mmdicattn {name}', description=summary)
    declare(parser)
    if name != 'new-config':  # It reads no config.
        dict_argument(
            parser,
            '--cfg-options',
            'override the config, as in train_cfg.max_iters=100',
        )
    if name != 'benchmark':  # Each of its runs has a new folder.
        overwrite_argument(parser)
    switches(parser, traceback='show where an error was raised')
    return parser


def _parse(parser: ArgumentParser, words: Sequence[str]) -> Namespace:
    """Parse ``--cfg-options a=1 CONFIG`` like ``CONFIG --cfg-options a=1``."""
    end = parser.add_argument(_END_OF_LIST, action='store_true', help=SUPPRESS)
    args = parser.parse_intermixed_args(list(_end_lists(parser, words)))
    delattr(args, end.dest)
    return args


def _end_lists(parser: ArgumentParser, words: Sequence[str]) -> Iterator[str]:
    """End a flag's values before the first word that cannot be one.

    argparse would give it every word up to the next flag. A list keeps its
    first word, so that a mistake there gets the message of its type.
    """
    flag, may_end = None, False
    for word in words:
        if word.startswith('-'):
            flag = parser._option_string_actions.get(word)
            may_end = flag is not None and flag.nargs == '?'
        elif flag is not None and may_end and not _accepts(flag, word):
            flag = None
            yield _END_OF_LIST
        else:
            may_end = flag is not None and flag.nargs in ('*', '+')
        yield word


def _accepts(flag: Action, word: str) -> bool:
    try:
        if callable(flag.type):
            flag.type(word)
    except (ArgumentTypeError, ValueError):
        return False
    return True
