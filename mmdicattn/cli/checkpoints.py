"""The commands that convert, export, apply or inspect a checkpoint."""

import shlex
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from mmdicattn.runtime.host_imports import single_model

from .arguments import (
    bands_argument,
    bits_argument,
    count,
    device_argument,
    dict_argument,
    image_size,
    model_argument,
    process_arguments,
    scale_argument,
    split_model,
    switches,
    tile_arguments,
    workflow,
)

_INPUT_USAGE = '[CONFIG] CHECKPOINT INPUT'
_NEEDS_NO_CONFIG = 'a checkpoint from training needs no config'
_Options = dict[str, Any] | None


def convert_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_convert)
    add = parser.add_argument
    add('source', help='a Hugging Face or timm name, a folder or a checkpoint')
    add('--images', metavar='FOLDER', help='unlabelled images to fit on')
    add(
        '--config',
        default='segmenter-converted_dicattn_ade20k',
        help='the data, head and schedule to fine-tune with (%(default)s)',
    )
    add('--out-dir', help='(work_dirs/converted)')
    add(
        '--keep',
        type=_blocks,
        nargs='+',
        default=[],
        metavar='BLOCK',
        help="blocks, from 0, that keep their self-attention, or 'all'",
    )
    add(
        '--keep-worst',
        type=int,
        default=0,
        metavar='N',
        help='also keep the N blocks with the largest error alone',
    )
    dict_argument(
        parser,
        '--layer-args',
        "DicAttn's arguments, as in coder=elastic_net local=False",
    )
    add('--steps', type=int, default=200, help='for each block (%(default)s)')
    add(
        '--match-steps',
        type=int,
        default=0,
        help='for all blocks together, on the final features (%(default)s)',
    )
    add(
        '--crops',
        type=count,
        help='to fit on (100,000 tokens, and 128 or more)',
    )
    add(
        '--source-config', help='for a checkpoint that does not record its own'
    )
    device_argument(parser)


def _blocks(text: str) -> list[int | str]:
    if text == 'all':
        return [text]
    try:
        return [int(block) for block in text.strip(',').split(',')]
    except ValueError:
        raise ArgumentTypeError(
            f"expected block numbers or 'all', got {text!r}"
        ) from None


def _convert(
    config: str, cfg_options: _Options, keep: list[list[Any]], **others: Any
) -> None:
    from mmdicattn.runtime.config import load_config

    cfg = load_config(config, cfg_options)
    blocks = [block for group in keep for block in group]
    written = workflow('convert')(
        config=cfg, keep='all' if 'all' in blocks else blocks, **others
    )
    print(
        f'Fine-tune with: mmdicattn train {shlex.quote(str(written))}\n'
        'For your own data, give the weights.pth beside it to '
        '`mmdicattn new-config --from`.'
    )


def export_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_export)
    add = parser.add_argument
    model_argument(parser, '[CONFIG] CHECKPOINT', _NEEDS_NO_CONFIG)
    add(
        '--out',
        default='model.onnx',
        help='an .onnx file, or a .pth file for slim weights (%(default)s)',
    )
    add(
        '--size',
        type=image_size,
        metavar='HxW',
        help='fix the image size, as in 512 or 512x1024 (any size)',
    )
    scale_argument(parser, 'prepare a segmenter for tiles at this scale')


def _export(words: list[str], **others: Any) -> None:
    workflow('export')(*split_model(words, '[CONFIG] CHECKPOINT', 0), **others)


def predict_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_predict)
    add = parser.add_argument
    _input_arguments(parser)
    add('--out-dir', type=Path, help='(predictions)')
    switches(
        parser, polygons="also write labelme's files, or GeoJSON for a raster"
    )
    tile_arguments(parser)
    device_argument(parser)
    add(
        '--precision',
        choices=['auto', 'float32', 'bfloat16'],
        default='auto',
        help='auto takes bfloat16 where it is faster and as accurate (auto)',
    )
    process_arguments(parser)


@single_model()
def _predict(words: list[str], **others: Any) -> None:
    from torch.distributed import is_torchelastic_launched

    if others['launcher'] == 'none' and is_torchelastic_launched():
        others['launcher'] = 'pytorch'
    config, checkpoint, inputs = split_model(words, _INPUT_USAGE, 1)
    workflow('predict')(checkpoint, inputs, config=config, **others)


def inspect_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_inspect)
    add = parser.add_argument
    _input_arguments(parser)
    add(
        '--baseline',
        nargs=2,
        metavar=('CONFIG', 'CHECKPOINT'),
        help='a second model, such as self-attention, to draw beside it',
    )
    add('--out-dir', type=Path, help='(inspection)')
    add(
        '--num-shown',
        type=count,
        default=4,
        help='inputs whose maps are drawn; all are measured (%(default)s)',
    )
    add(
        '--num-atoms',
        type=count,
        help='atoms drawn for each block (all, up to 768 in the model)',
    )
    add(
        '--up',
        choices=['y', 'z'],
        default='y',
        help="the training data's up axis, to draw clouds by (%(default)s)",
    )
    device_argument(parser)


def _inspect(words: list[str], **others: Any) -> None:
    workflow('inspect')(*split_model(words, _INPUT_USAGE, 1), **others)


def _input_arguments(parser: ArgumentParser) -> None:
    help = f'an input is an image or a cloud, or a folder; {_NEEDS_NO_CONFIG}'
    model_argument(parser, _INPUT_USAGE, help)
    parser.add_argument(
        '--turn',
        choices=['y-to-z', 'z-to-y'],
        help="turn clouds from the files' up axis to the training data's",
    )
    bits_argument(parser)
    bands_argument(parser)
