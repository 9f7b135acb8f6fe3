"""What ``new-config`` says of the data, and of its choices."""

import shlex
from collections.abc import Iterator
from pathlib import Path

from mmdicattn.io.folders import is_image_file, other_files, walk
from mmdicattn.io.masks import format_value
from mmdicattn.io.problems import abbreviate

from .plans import DataPlan, ModelPlan, Schedule
from .schedule import MIN_STEPS

_MAX_SHRINK = 2  # Past this, it suggests --scale.
_MAX_CLASSES = 40


def summary(
    data: DataPlan,
    plan: ModelPlan,
    schedule: Schedule,
    short_side: int,
    notes: list[str],
) -> list[str]:
    sizes = (f'{len(x.names):,} {split}' for split, x in data.splits.items())
    names = list(map(repr, data.classes))
    if data.rule.format and data.encoding:
        names += [f'{x!r} is ignored' for x in data.encoding.ignore]
    elif encoding := data.encoding:
        names = [
            f'{format_value(x):>7}  {name}'
            for x, name in zip(encoding.class_values, names, strict=True)
        ]
        names += [f'{format_value(x):>7}  ignored' for x in encoding.ignore]
    if len(names) > _MAX_CLASSES:
        names[_MAX_CLASSES:] = [f'and {len(names) - _MAX_CLASSES} more']
    return [
        f'Images: {", ".join(sizes)}. Classes: {len(data.classes)}.',
        *(f'  {line}' for line in names),
        *notes,
        *data.balance.describe(data.classes),
        *_files(data),
        *_view(data, plan, short_side),
        *_training(plan, schedule),
    ]


def next_steps(out: str | Path) -> list[str]:
    config = shlex.quote(str(out))
    work_dir = shlex.quote(f'work_dirs/{Path(out).stem}')
    return [
        'Next:',
        f'  mmdicattn check-data {config}',
        f'  mmdicattn train {config} --resume',
        f'  mmdicattn test {config} {work_dir}/best_*.pth --report',
    ]


def _files(data: DataPlan) -> Iterator[str]:
    """Say how an image finds its mask and its split, and what is left over."""
    if (train := data.splits['train']).masks:
        image = train.names[0]
        rule = data.rule.patterns or [f'*{x}.*' for x in data.rule.tags]
        how = 'by name' if {*rule} == {'*.*'} else 'as ' + ' with '.join(rule)
        how = 'as their export says' if data.rule.format else how
        kind = 'labels in' if data.rule.format else 'the mask'
        yield (
            f'Images and labels pair {how}: {train.images / image} has {kind} '
            f'{train.masks / train.mask_names[image]}.'
        )
    else:
        yield 'There are no masks, so this is a classifier of the folders.'
    if train.exclusion:
        yield (
            f'{train.exclusion.name} lists the images that are held out. All '
            'others are trained on, also those that you add later.'
        )
    present: set[Path] = set()
    used: set[Path] = set()
    roots = {x for split in data.splits.values() for x in split[:2] if x}
    for split in data.splits.values():
        used.update(split.images / name for name in split.names)
        if split.masks:
            used.update(split.masks / x for x in split.mask_names.values())
    for root in roots:
        images = filter(is_image_file, walk(root))
        present.update(root / x for x in (*images, *other_files(root)))
    if unused := sorted(present - used):
        yield f'Not used: {abbreviate(unused, 3)}.'


def _view(data: DataPlan, plan: ModelPlan, short_side: int) -> Iterator[str]:
    """Say what the model sees of an image."""
    if (bands := data.bands).dtype:
        yield (
            f'Bands: {bands.channels}, of {bands.dtype}, each normalised by '
            'its mean and deviation in the training images.'
        )
    elif bands.bits:
        yield f'Their {bands.bits} bits are scaled to 8.'
    if not data.flip:
        yield 'If no class tells left from right, --flip will learn more.'
    if data.scale:
        yield (
            f'The model trains on crops of {plan.crop} at scale '
            f'{data.scale:g}, and predicts in tiles.'
        )
    elif not data.encoding:
        yield f'The model sees each image whole, within {plan.crop} pixels.'
    else:
        yield (
            f'The model sees images at a short side of {plan.side}, and '
            f'trains on crops of {plan.crop}.'
        )
        if short_side > _MAX_SHRINK * plan.side:
            yield (
                f'That shrinks them {short_side / plan.side:.1f} times, which '
                'loses small things. To keep those, write the config again '
                'with --scale 1, or with --scale 0.5 for half the resolution.'
            )


def _training(plan: ModelPlan, schedule: Schedule) -> Iterator[str]:
    if plan.start == 'encoder':
        name = plan.backbone['model_name']
        if schedule.frozen:
            yield (
                f'The encoder, {name}, stays frozen. With more --minutes or '
                'a faster device, it would be fine-tuned.'
            )
        else:
            yield f'The encoder, {name}, is fine-tuned too.'
    if schedule.views:
        yield f'Augmented views of each image: {schedule.views:,}.'
    precision = 'bfloat16' if schedule.bfloat16 else 'float32'
    yield (
        f'The training takes {schedule.steps:,} steps of '
        f'{schedule.batch_size} images, in {precision}.'
    )
    if schedule.val_step > 1:
        yield 'To save time, it scores a part of the validation images.'
    if schedule.steps <= MIN_STEPS:
        yield 'Those are too few steps to learn from. Give it more --minutes.'
