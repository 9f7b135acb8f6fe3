"""Argument types, and arguments that several commands take."""

import re
from argparse import Action, ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

_MODEL_SUFFIXES = '.ckpt', '.onnx', '.pt', '.pth'


@cache
def workflow(name: str) -> Callable[..., Any]:
    """A command's function, imported on the call so that --help is quick."""

    def run(*args: Any, **kwargs: Any) -> Any:
        module = import_module(f'mmdicattn.workflows.{name}')
        return getattr(module, name)(*args, **kwargs)

    return run


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise ArgumentTypeError(f'expected a number from 1 up, got {text!r}')
    return int(text)


def _sides(text: str) -> tuple[int, ...]:
    sides = re.split('[x×]', text.lower())
    return tuple(count(side.strip()) for side in sides)


def token_shape(text: str) -> tuple[int, ...]:
    if len(sides := _sides(text)) != 3:
        raise ArgumentTypeError(
            f'expected images x tokens x channels, as 8x1024x192, got {text!r}'
        )
    return sides


def image_size(text: str) -> tuple[int, ...]:
    if len(sides := _sides(text)) > 2:
        raise ArgumentTypeError(f'expected 512 or 512x1024, got {text!r}')
    return sides[0], sides[-1]


def _key_value(text: str) -> str:
    if '=' not in text:
        raise ArgumentTypeError(f'expected KEY=VALUE, got {text!r}')
    return text


class _DictAction(Action):
    """mmengine's ``DictAction``, imported only if the flag is given."""

    def __call__(self, *args: Any, **kwargs: Any) -> None:
        from mmengine.config import DictAction

        DictAction(self.option_strings, self.dest)(*args, **kwargs)


def dict_argument(parser: ArgumentParser, flag: str, help: str) -> None:
    parser.add_argument(
        flag,
        type=_key_value,
        nargs='+',
        action=_DictAction,
        metavar='KEY=VALUE',
        help=help,
    )


def switches(parser: ArgumentParser, **helps: str) -> None:
    for name, text in helps.items():
        flag = '--' + name.replace('_', '-')
        parser.add_argument(flag, action='store_true', help=text)


def overwrite_argument(parser: ArgumentParser) -> None:
    switches(
        parser,
        overwrite='replace outputs that this command did not write from the '
        'same inputs, or that have changed since',
    )


def config_argument(parser: ArgumentParser) -> None:
    parser.add_argument('config', help='a file, or a shipped config by name')


def model_argument(parser: ArgumentParser, metavar: str, help: str) -> None:
    parser.usage = f'%(prog)s {metavar} [options]'  # Else it repeats metavar.
    parser.add_argument('words', nargs='+', metavar=metavar, help=help)


def split_model(words: list[str], usage: str, *counts: int) -> list[Any]:
    """Return the config or None, the checkpoint, and ``counts`` more words."""
    is_model = [x.endswith(_MODEL_SUFFIXES) for x in words]
    if sum(is_model[:3]) > 1:  # As from best_*.pth
        first, second, *_ = (x for x in words if x.endswith(_MODEL_SUFFIXES))
        raise ValueError(
            f'This takes one checkpoint, and got {first} and {second}. Name '
            'the one that you want.'
        )
    found = [None, *words] if is_model[0] else words
    if len(found) - 2 not in counts:
        raise ValueError(f'Expected {usage}, got {" ".join(words)}.')
    return found


def device_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--device', help='such as cpu, cuda:1 or mps (a GPU if there is one)'
    )


def bits_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--image-bits',
        type=int,
        choices=range(8, 17),
        metavar='N',
        help='how many bits of a 16-bit image make white, such as 12',
    )


def bands_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--bands',
        type=count,
        nargs='+',
        metavar='N',
        help="the files' bands to read, counted from 1, such as 4 3 2",
    )


def scale_argument(parser: ArgumentParser, help: str) -> None:
    parser.add_argument('--scale', type=float, metavar='FACTOR', help=help)


def tile_arguments(parser: ArgumentParser) -> None:
    scale_argument(
        parser, 'resize by this, and segment in tiles; 1 is full resolution'
    )
    switches(parser, whole='resize each image whole, whatever its size')
    parser.add_argument(
        '--memory', type=count, metavar='MIB', help='for one tile (512)'
    )


def process_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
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
