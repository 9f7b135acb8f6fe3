"""The commands that prepare data, and train or score a model."""

from argparse import ArgumentParser, ArgumentTypeError
from pathlib import Path
from typing import Any

from mmdicattn.shipped import SHIPPED

from .arguments import (
    bands_argument,
    bits_argument,
    config_argument,
    count,
    device_argument,
    model_argument,
    process_arguments,
    scale_argument,
    split_model,
    switches,
    tile_arguments,
    workflow,
)

_TEST_USAGE = '[CONFIG] CHECKPOINT [IMAGES [MASKS]]'


def new_config_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=workflow('new_config'))
    add = parser.add_argument
    add('--out', type=Path, required=True, help='the config to write')
    add(
        '--minutes',
        type=float,
        help='size the training to take so long on this machine',
    )
    _data_arguments(parser)
    _model_arguments(parser)


def fit_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=workflow('fit'))
    add = parser.add_argument
    add(
        '--minutes',
        type=float,
        default=2,
        help='about how long to take (%(default)s)',
    )
    add(
        '--out-dir',
        type=Path,
        help='for the model and its report (work_dirs/fit)',
    )
    _data_arguments(parser)
    _model_arguments(parser)


def _data_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add('images', type=Path, help='their folder, or one of class folders')
    add(
        'masks',
        type=Path,
        nargs='?',
        help='masks or drawn labels, if they are not in the first folder',
    )
    add(
        '--classes',
        type=Path,
        metavar='FILE',
        help='a name on each line, alone or with its value or colour',
    )
    add(
        '--classes-as',
        choices=['names', 'values'],
        help='whether its lines are names alone, or end in their values',
    )
    add(
        '--task',
        choices=['segment', 'classify'],
        help='what to train, for a folder that could be either',
    )
    add(
        '--ignore',
        nargs='+',
        metavar='VALUE',
        help='the values, colours or classes that mean "not labelled", or '
        'none',
    )
    add(
        '--read',
        choices=['values', 'colours'],
        help='what counts in a mask that has both',
    )
    add(
        '--threshold',
        type=count,
        metavar='LEVEL',
        help='where the foreground of soft-edged masks begins, such as 128',
    )
    _class_property_argument(parser)
    add(
        '--pairs',
        nargs=2,
        metavar=('IMAGE', 'MASK'),
        help="the paths of a pair, such as '*.jpg' '*_mask.png'",
    )
    add(
        '--exif',
        choices=['shown', 'stored'],
        help='whether masks match a rotated photo as shown or as stored',
    )
    bits_argument(parser)
    bands_argument(parser)
    switches(
        parser,
        partial='pixels outside all drawn shapes are not labelled',
        flip='also train on mirror images, if no class tells left from right',
        allow_copies='accept validation images that training has too',
    )

    split = parser.add_mutually_exclusive_group().add_argument
    split(
        '--val',
        type=Path,
        nargs='+',
        metavar='FOLDER',
        help='the images to validate on, and their masks',
    )
    split(
        '--lists',
        type=Path,
        nargs=2,
        metavar=('TRAIN', 'VAL'),
        help='two files that name an image on each line',
    )
    split(
        '--group-by',
        metavar='PATTERN',
        help="hold out whole groups: 'folder', or a regular expression for "
        "the part of a file's name that a video's frames share",
    )


def _model_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        '--encoder',
        metavar='NAME',
        help='a timm model, by name, hf-hub: name or folder (DINOv2-S)',
    )
    add(
        '--from',
        dest='checkpoint',
        type=Path,
        metavar='CHECKPOINT',
        help='start from its backbone, under a new head',
    )
    add(
        '--backbone',
        choices=['vit', 'pyramid'],
        help='train this from scratch instead; the pyramid learns faster',
    )
    add(
        '--model',
        choices=['xs', 't', 's', 'b'],
        help='its size (t); xs suits a CPU, and only the ViT has b',
    )
    device_argument(parser)
    add('--crop', type=count, metavar='PIXELS', help='the side to train on')
    scale_argument(
        parser,
        'train on crops of the images resized by this, and predict in tiles; '
        '1 is full resolution',
    )


def check_data_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=workflow('check_data'))
    config_argument(parser)
    parser.add_argument(
        '--out',
        type=Path,
        help='the sheet of overlays (work_dirs/CONFIG/data.png)',
    )


def train_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=workflow('train'))
    config_argument(parser)
    _runner_arguments(parser)
    parser.add_argument(
        '--resume',
        type=_checkpoint,
        nargs='?',
        const='auto',
        metavar='CHECKPOINT',
        help="resume from CHECKPOINT, or from the work folder's latest",
    )
    switches(
        parser,
        no_validate='skip validation',
        auto_scale_lr='scale the learning rate with the total batch',
    )


def test_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=_test)
    add = parser.add_argument
    help = "the folders replace the config's test set, and need no config"
    model_argument(parser, _TEST_USAGE, help)
    _runner_arguments(parser)
    tile_arguments(parser)
    _class_property_argument(parser)
    switches(
        parser,
        tta='average over test-time augmentations',
        show='show predictions in a window',
    )
    add(
        '--report',
        type=_page,
        nargs='?',
        const=True,
        default=False,
        metavar='FILE.html',
        help="write a page of the errors (the work folder's report.html)",
    )
    add('--show-dir', help='write images of the predictions here')
    add('--interval', type=count, default=1, help='draw every n-th image')
    add('--wait-time', type=float, default=2, help='seconds for each window')
    add('--out', help='a folder for label maps, or a .pkl for class scores')
    add('--out-item', choices=['pred', 'metrics'], help='what --out gets')


def _test(words: list[str], **others: Any) -> None:
    workflow('test')(*split_model(words, _TEST_USAGE, 0, 1, 2), **others)


def attack_command(parser: ArgumentParser) -> None:
    parser.set_defaults(run=workflow('attack'))
    add = parser.add_argument
    config_argument(parser)
    add('checkpoint')
    _runner_arguments(parser)
    add('--fgsm-eps', help="FGSM's largest change to a pixel (4/255)")
    add('--eps', help='the same for PGD and Square (8/255)')
    add('--steps', type=count, help="PGD's steps (10)")
    add('--queries', type=count, help="Square's passes for an image (1000)")
    add('--seed', type=int, help="for PGD's start and Square's search (0)")
    add('--out', help='write the scores to this .json file')


def _class_property_argument(parser: ArgumentParser) -> None:
    parser.add_argument(
        '--class-property',
        metavar='NAME',
        help="the one that holds a GeoJSON feature's class, or none",
    )


def _runner_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add('--work-dir', help='for logs and checkpoints (work_dirs/CONFIG)')
    device_argument(parser)
    process_arguments(parser)
    switches(
        parser,
        amp='mixed precision: float16 on a GPU, bfloat16 on a CPU',
        no_pin_memory='do not pin batches in memory for a GPU',
        no_persistent_workers='restart the data workers for every epoch',
    )


def _page(text: str) -> str:
    """Reject a config, so that ``test --report CONFIG CHECKPOINT`` parses."""
    if not text.endswith('.html'):
        raise ArgumentTypeError(f'expected an .html file, got {text!r}')
    return text


def _checkpoint(text: str) -> str:
    """Reject a config, so that ``train --resume CONFIG`` parses."""
    if text.endswith('.py') or (SHIPPED / f'{text}.py').is_file():
        raise ArgumentTypeError(f'expected a checkpoint, got {text!r}')
    return text
