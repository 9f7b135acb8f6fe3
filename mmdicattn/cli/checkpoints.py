"""The commands that convert, export, apply or inspect a checkpoint."""

import shlex
from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import TYPE_CHECKING, Any

from .arguments import (
    bands_argument,
    bits_argument,
    config_argument,
    count,
    device_argument,
    dict_argument,
    image_size,
    process_arguments,
    scale_argument,
    tile_arguments,
    workflow,
)

if TYPE_CHECKING:
    from mmengine.config import Config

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
    cfg = _load_config(config, cfg_options)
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
    config_argument(parser)
    add('checkpoint')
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


def _export(config: str, cfg_options: _Options, **others: Any) -> None:
    workflow('export')(_load_config(config, cfg_options), **others)


def predict_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_predict)
    add = parser.add_argument
    _input_arguments(parser)
    add('--out-dir', type=Path, help='(predictions)')
    tile_arguments(parser)
    device_argument(parser)
    process_arguments(parser)


def _predict(
    model: list[str], inputs: Path, cfg_options: _Options, **others: Any
) -> None:
    from torch.distributed import is_torchelastic_launched

    predict = workflow('predict')
    if others['launcher'] == 'none' and is_torchelastic_launched():
        others['launcher'] = 'pytorch'
    if model[-1].endswith('.onnx') and len(model) <= 2:
        config = model[0] if model[1:] else None
        others.update(config=config, cfg_options=cfg_options)
        predict(model[-1], inputs, **others)
    else:
        cfg, checkpoint = _read_model('predict', model, inputs, cfg_options)
        predict(checkpoint, inputs, config=cfg, **others)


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


def _inspect(
    model: list[str], inputs: Path, cfg_options: _Options, **others: Any
) -> None:
    cfg, checkpoint = _read_model('inspect', model, inputs, cfg_options)
    workflow('inspect')(cfg, checkpoint, inputs, **others)


def _input_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        'model',
        nargs='+',
        help='[CONFIG] CHECKPOINT; a .pth file from training needs no config, '
        'and predict also takes an .onnx file',
    )
    parser.add_argument(
        'inputs', type=Path, help='an image or a cloud, or a folder of them'
    )
    parser.add_argument(
        '--turn',
        choices=['y-to-z', 'z-to-y'],
        help="turn clouds from the files' up axis to the training data's",
    )
    bits_argument(parser)
    bands_argument(parser)


def _read_model(
    command: str, model: list[str], inputs: Path, cfg_options: _Options
) -> tuple['Config', str]:
    """Return the config and the checkpoint that the words name."""
    from mmdicattn.runtime.config import checkpoint_config

    first, *others = model
    if first.endswith('.pth') and not others:
        return checkpoint_config(first, options=cfg_options), first
    if first.endswith('.pth') and others[0].endswith('.pth'):  # As by *.pth
        raise ValueError(
            f'{command} takes one checkpoint, and got {first} and '
            f'{others[0]}. Name the one that you want.'
        )
    if first.endswith('.pth') or len(others) != 1:
        raise ValueError(
            f'{command} takes [CONFIG] CHECKPOINT and then one file or '
            f'folder, and got {" ".join(model)} {inputs}.'
        )
    return _load_config(first, cfg_options), others[0]


def _load_config(config: str, cfg_options: _Options) -> 'Config':
    from mmdicattn.runtime.config import load_config

    return load_config(config, cfg_options)
