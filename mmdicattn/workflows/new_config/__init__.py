"""``mmdicattn new-config``: from a user's folders to a config that trains."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmengine.config import Config
from mmengine.device import get_device

from mmdicattn.checkpoint.config import CONFIG, WEIGHTS
from mmdicattn.io.drawn.export import FORMATS
from mmdicattn.io.encoding import EXIF_MODES
from mmdicattn.io.folders import Rule, Split, class_of, list_text
from mmdicattn.io.lettering import printable
from mmdicattn.io.problems import BadData
from mmdicattn.io.raster import ReadOptions, check_bands, check_bits
from mmdicattn.io.reader import MAX_VALUES
from mmdicattn.io.tiles import MAX_PIXELS, Shape, check_scale
from mmdicattn.io.transforms import OPENCV_BANDS
from mmdicattn.io.writer import Writer
from mmdicattn.runtime.device import check_device, state_device
from mmdicattn.validation import check_choice, check_counts

from .backbone import choose_start, plan_model
from .balance import Balance, plan_balance
from .bands import plan_bands
from .class_list import read_class_list
from .config_text import config_text
from .drawn_classes import drawn_classes
from .encoder import local_files
from .holding_out import group_images, hold_out
from .label_files import other_labels
from .mask_classes import READ_MODES, infer_classes, two_classes
from .pairing import holds_masks
from .plans import DataPlan
from .schedule import (
    check_minutes,
    default_schedule,
    stored_schedule,
    timed_schedule,
)
from .splits import find_splits, folder_classes
from .summary import next_steps, summary
from .survey import Survey

__all__ = ['new_config']

_ANY_CROP = 1024  # Images may be enlarged to a crop of up to this side.
_MAX_SIDE = 1024  # Thin classes in larger images need --scale too.


def new_config(
    images: str | Path,
    masks: str | Path | None = None,
    *,
    out: str | Path,
    task: str | None = None,
    classes: str | Path | None = None,
    classes_as: str | None = None,
    ignore: Sequence[str | int | tuple[int, int, int]] | None = None,
    read: str | None = None,
    threshold: int | None = None,
    partial: bool = False,
    class_property: str | None = None,
    pairs: Sequence[str] | None = None,
    exif: str | None = None,
    image_bits: int | None = None,
    bands: Sequence[int] | None = None,
    val: Sequence[str | Path] | None = None,
    lists: Sequence[str | Path] | None = None,
    group_by: str | None = None,
    allow_copies: bool = False,
    flip: bool = False,
    checkpoint: str | Path | None = None,
    encoder: str | None = None,
    backbone: str | None = None,
    model: str | None = None,
    crop: int | None = None,
    scale: float | None = None,
    minutes: float | None = None,
    device: str | None = None,
    overwrite: bool = False,
    show_next: bool = True,
) -> Path:
    """Read every image and mask once, and write a config that trains on them.

    Args:
        images: Their folder, or for a classifier a folder of class folders.
        masks: For a segmenter, the folder of masks or of drawn labels, or one
            file of those, if they are not in the first.
        out: The ``.py`` file to write.
        task: 'segment' or 'classify'. Defaults to what the folder holds.
        classes: A text file of names, with or without values or colours.
        classes_as: Whether its lines are 'names' alone, or end in 'values'.
        ignore: The values, colours or class names that mean "not labelled".
            ``['none']`` makes 255 a class.
        read: 'values' or 'colours': what counts in a mask that has both.
        threshold: The grey level from which a soft-edged mask is foreground.
        partial: Pixels outside all drawn shapes are not labelled. By default
            they are the background.
        class_property: The one that holds a GeoJSON feature's class.
        pairs: The patterns of the images' and the masks' paths, such as
            ``('*.jpg', '*_mask.png')``. Defaults to those that fit.
        exif: Whether masks match a rotated photo as 'shown' or as 'stored'.
        image_bits: How many bits of a 16-bit image make white.
        bands: Those to train on, counted from 1. Defaults to all but alpha.
        val: The folder of validation images, and that of their masks.
        lists: Two text files, of the training and the validation images.
        group_by: Hold out whole groups: 'folder', or a regular expression
            for the part of a file's name that a group shares.
        allow_copies: Accept validation images that training has too.
        flip: Train on mirror images too, if no class tells left from right.
        checkpoint: Start from its backbone, under a new head, as ``--from``.
        encoder: A pretrained model of timm, by its name, ``hf-hub:`` name or
            folder. Defaults to DINOv2-S.
        backbone: Train 'pyramid' or 'vit' from scratch instead.
        model: Its size: 'xs', 't' (default), 's' or, for the ViT, 'b'. Alone,
            it means the ViT.
        crop: The side to train on. Defaults to one that suits the images.
        scale: Train a segmenter on crops of the images resized by this
            factor, and predict in tiles. Defaults to resizing each image to
            about a crop.
        minutes: Time a few steps, and size the training to take this long.
            Defaults to a length that suits the data.
        device: The one that will train. Defaults to a GPU if there is one.
        overwrite: Whether to replace files that this call did not write, and
            to time the steps again.
        show_next: Whether to print the commands that come next.

    Returns:
        The config's absolute path.

    Raises:
        ValueError: If files are bad or ambiguous. It names what settles that.
    """
    target = _absolute(out)
    val_list = target.with_suffix('.val.txt')
    if target.suffix != '.py':
        raise ValueError(f'--out must end in .py, got {out}.')
    if pairs and (isinstance(pairs, str) or len(pairs) != 2):
        raise ValueError(f'pairs takes two patterns, got {pairs!r}.')
    root = _absolute(images)
    check_choice('task', task, [None, 'segment', 'classify'])
    check_choice('classes_as', classes_as, [None, 'names', 'values'])
    if task == 'classify' and (masks or pairs):
        raise ValueError('--task classify takes one folder, and no --pairs.')
    if task is None and not masks and root.is_dir() and holds_masks(root):
        masks = images
    if task == 'segment' or pairs:
        masks = masks or images
    if scale is not None:
        check_scale(scale)
        if not masks:
            raise ValueError('--scale is for segmenters. Give the masks too.')
    mask_flags = dict(
        classes=classes,
        ignore=ignore,
        read=read,
        exif=exif,
        threshold=threshold,
        partial=partial,
        class_property=class_property,
    )
    _check_mask_flags(bool(masks), mask_flags)
    _check_split_flags(images, masks, val, lists, group_by)
    if crop is not None:
        check_counts(crop=crop)
    if minutes is not None:
        check_minutes(minutes)
    check_device(chosen := device or get_device())
    check_bits('image_bits', image_bits)
    check_bands(bands)

    listed = (
        read_class_list(_absolute(classes), classes_as) if classes else None
    )
    weights = _absolute(checkpoint) if checkpoint else None
    start = choose_start(encoder, weights, backbone, model)
    splits, rule = find_splits(
        _absolute(images),
        _absolute(masks) if masks else None,
        [_absolute(folder) for folder in val or []],
        [_absolute(file) for file in lists or []],
        Rule(patterns=tuple(pairs)) if pairs else None,
    )
    _check_label_flags(rule, mask_flags)
    writer = Writer(
        'new-config',
        [_absolute(x) for x in (classes, checkpoint, *(lists or [])) if x],
        (rule, ignore, read, threshold, exif, image_bits, bands, group_by)
        + (classes_as, allow_copies, flip, backbone, model, crop, scale)
        + (start.encoder, minutes, chosen, partial, class_property),
        overwrite,
        data=[
            *(path for split in splits.values() for path in _files(split)),
            *local_files(encoder),
        ],
        listed=lambda: _read_with(checkpoint),
    )
    writer.claim(target, *([] if 'val' in splits else [val_list]))
    if group_by and 'val' in splits:
        raise ValueError(
            f'{_absolute(images)} has a validation folder, so --group-by has '
            'nothing to split.'
        )
    # Group before reading the files, so that a bad pattern shows at once.
    train = splits['train']
    groups = group_images(train.names, group_by)
    if not masks:
        names = _classifier_classes(root, splits, is_certain=bool(task))

    survey = Survey(splits, bands, exif, threshold is not None, class_property)
    needs_picture = bool(
        start.pretrained and not start.pretrained.trained.spec.bands.dtype
    )
    options, std = plan_bands(
        survey, bands and list(bands), image_bits, needs_picture
    )
    _check_sizes(survey, options, scale, crop)
    if masks:
        words = [str(value) for value in ignore or []]
        if rule.format:
            names, encoding = drawn_classes(
                survey.drawn, listed, words, partial, exif, class_property
            )
        elif threshold is None:
            names, encoding = infer_classes(survey, listed, words, read, exif)
        else:
            names, encoding = two_classes(listed, threshold, exif)
        heading = (
            f'The masks do not fit the list {classes}:' if classes else ''
        )
        labels = survey.training_labels(encoding, heading)
    else:
        encoding = None
        labels = {name: {class_of(name): 1} for name in train.names}

    if len(splits) > 1 and not allow_copies:
        survey.refuse_copies()
    if holds_out := 'val' not in splits:
        prints = {
            x: survey.images['train', x].fingerprint for x in train.names
        }
        held = hold_out(groups, prints, labels, find_frames=not group_by)
        kept = sorted({*train.names} - {*held})
        splits['train'] = train._replace(names=kept, exclusion=val_list)
        splits['val'] = train._replace(names=held, listing=val_list)
    size, balance = survey.median_size(), Balance()
    if encoding:
        pixels = survey.class_pixels(encoding, splits['train'].names)
        balance = plan_balance(*pixels)
    data = DataPlan(
        *(splits, rule, names, encoding, options, scale),
        *(survey.sizes.prod(1), balance, flip, allow_copies),
    )
    seen = size if scale is None else _scaled(size, scale)
    plan = plan_model(
        start, seen, crop, bool(masks), options, std, scale is not None
    )
    if (side := round(size[0] * balance.min_scale)) <= _MAX_SIDE:
        plan = plan._replace(side=max(plan.side, side))
    # Another timing would give other steps, and spoil an exact resume.
    is_kept = minutes and writer.is_own(target) and not overwrite
    if minutes is None:
        schedule = default_schedule(data, plan, chosen)
    elif is_kept:
        schedule = stored_schedule(Config.fromfile(target))
    else:
        state_device(device)
        schedule = timed_schedule(data, plan, chosen, minutes)
    with writer.files(target.parent) as scratch:
        if not is_kept:
            text = config_text(data, plan, schedule)
            (scratch / target.name).write_text(text, 'utf-8')
        if holds_out:
            (scratch / val_list.name).write_text(list_text(held), 'utf-8')
    notes = (
        [*survey.drawn.describe(encoding)] if encoding and rule.format else []
    )
    lines = summary(data, plan, schedule, size[0], notes)
    if show_next:
        lines += next_steps(out)
    print(printable('\n'.join(lines)))
    return target


def _absolute(path: str | Path) -> Path:
    return Path(path).expanduser().absolute()


def _files(split: Split) -> Iterator[Path]:
    yield from (split.images / name for name in split.names)
    if split.masks:
        yield from (split.masks / split.mask_names[x] for x in split.names)


def _read_with(checkpoint: str | Path | None) -> list[Path]:
    """The weights of ``convert`` are read with the config beside them."""
    path = _absolute(checkpoint or '').resolve()
    return [path.with_name(CONFIG)] if path.name == WEIGHTS else []


def _classifier_classes(
    root: Path, splits: dict[str, Split], is_certain: bool
) -> list[str]:
    """Folders with labels beside their images may not be classes."""
    if not is_certain and (
        labels := other_labels(root, splits['train'].names)
    ):
        raise BadData(
            f'{labels} To classify the folders, pass --task classify.'
        )
    return folder_classes(splits)


def _check_mask_flags(has_masks: bool, flags: dict[str, Any]) -> None:
    for flag, value in flags.items():
        if value and not has_masks:
            raise ValueError(
                f'--{flag.replace("_", "-")} is for masks. A classifier takes '
                "its classes from the folders' names."
            )
    check_choice('read', flags['read'], [None, *READ_MODES])
    check_choice('exif', flags['exif'], [None, *EXIF_MODES])
    if isinstance(ignore := flags['ignore'], str | int):
        raise ValueError(f'ignore takes a list, such as [{ignore!r}].')
    if flags['threshold'] is not None and (ignore or flags['read']):
        raise ValueError(
            '--threshold settles every value, so drop --ignore and --read.'
        )


def _check_label_flags(rule: Rule, flags: dict[str, Any]) -> None:
    formats: dict[str, Any] = dict(
        read=[None],
        threshold=[None],
        partial=FORMATS,
        class_property=['geojson'],
    )
    for flag, suited in formats.items():
        if flags[flag] and rule.format not in suited:
            labels = FORMATS[rule.format].TITLE if rule.format else 'masks'
            raise ValueError(
                f'--{flag.replace("_", "-")} is not for {labels}.'
            )


def _check_split_flags(
    images: str | Path,
    masks: str | Path | None,
    val: Sequence[str | Path] | None,
    lists: Sequence[str | Path] | None,
    group_by: str | None,
) -> None:
    if sum(map(bool, [val, lists, group_by])) > 1:
        raise ValueError('Give only one of val, lists and group_by.')
    counts = (1,) if not masks else (1, 2) if masks == images else (2,)
    if val and len(val) not in counts:
        wanted = 'the images and the masks' if masks else 'one folder'
        raise ValueError(f'--val takes {wanted}.')
    if lists and len(lists) != 2:
        raise ValueError(f'lists takes two files, got {lists!r}.')


def _scaled(size: Shape, scale: float) -> Shape:
    return max(round(size[0] * scale), 1), max(round(size[1] * scale), 1)


def _check_sizes(
    survey: Survey, bands: ReadOptions, scale: float | None, crop: int | None
) -> None:
    longest = round(survey.sizes.max() * (scale or 1))
    if crop and crop > max(longest, _ANY_CROP):
        raise ValueError(
            f'--crop {crop} is larger than the images, whose longest side is '
            f'{longest}. Choose at most {max(longest, _ANY_CROP)}.'
        )
    if scale is not None:
        return
    H, W = max(survey.sizes.tolist(), key=math.prod)
    if H * W * bands.channels > MAX_VALUES or H * W > MAX_PIXELS:
        raise ValueError(
            f'An image of {W}x{H} is too large to be held whole. Pass '
            '--scale, such as --scale 1, to train on crops of it.'
        )
    if bands.channels > OPENCV_BANDS:
        raise ValueError(
            f"OpenMMLab's transforms take {OPENCV_BANDS} bands at most, and "
            f'there are {bands.channels}. Pick some with --bands, or for a '
            'segmenter pass --scale, which takes any number.'
        )
