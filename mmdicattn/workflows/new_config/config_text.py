"""Writing the new config as Python source."""

from collections.abc import Mapping
from keyword import iskeyword
from typing import Any

from mmdicattn.compat.config_text import escape
from mmdicattn.inference.spec import is_local
from mmdicattn.io.encoding import Encoding
from mmdicattn.io.tiles import GRID
from mmdicattn.runtime.config import load_config

from .plans import DataPlan, ModelPlan, Schedule


class Code(str):
    """An expression to write unquoted. A user's text is never one."""


_WIDTH = 79
_CLASSES, _CROP = Code('len(classes)'), Code('(crop, crop)')
_HEAD_WIDTHS = {160: 32, 320: 96, 512: 128}  # By a pyramid's last width.
_FLIP = dict(type='RandomFlip', prob=0.5)
_FLIPS = [dict(_FLIP, prob=0.0), dict(_FLIP, prob=1.0)]
_SCALE = Code('scale')
_MASK, _PACK = dict(type='mmdicattn.LoadMask'), dict(type='PackSegInputs')
_TEST_PACK = dict(type='mmdicattn.PackSegInputs')
_RATIOS = 0.8, 1.25
_STEM = 16, 32
_COARSE = 14  # The least stride at which the head mixes tokens.
_LARGE = 2**22  # Pixels, from which an image's logits take much memory.


def config_text(data: DataPlan, plan: ModelPlan, schedule: Schedule) -> str:
    if plan.start == 'encoder':
        backbone = dict(plan.backbone, frozen=schedule.frozen)
        if schedule.frozen and not schedule.views:  # No input would recur.
            backbone.update(cache_mib=0)
        plan = plan._replace(backbone=backbone)
    base = 'own_segmenter' if data.encoding else 'own_classifier'
    options, statistics = data.bands.settings(), {}
    if data.bands.dtype:
        statistics = {x: plan.preprocessing[x] for x in ('mean', 'std')}
        names = {name: Code(name) for name in statistics}
        plan = plan._replace(preprocessing=plan.preprocessing | names)
        options['fill'] = Code('mean')
    load = dict(type='mmdicattn.LoadImage', **options)
    if data.encoding:
        sections = _segmenter(data, data.encoding, plan, load)
    else:
        sections = _classifier(data, plan, load)
    sections[1] = statistics | sections[1]
    sections.insert(-1, _loaders(data, schedule))
    sections.append(_training(data, plan, schedule))
    # The base is written out, as mmengine finds a plugin's configs only once
    # something has imported it.
    rest = load_config(f'_base_/{base}').to_dict()
    sections = [
        {key: _merged(rest.pop(key, None), value) for key, value in x.items()}
        for x in [
            dict(custom_imports={}, default_scope=rest['default_scope']),
            *sections,
        ]
    ]
    head = '# Written by `mmdicattn new-config`, for you to edit.'
    texts = (
        '\n'.join(map(_assignment, x, x.values())) for x in [*sections, rest]
    )
    return '\n\n'.join([head, *texts]) + '\n'


def _merged(base: Any, own: Any) -> Any:
    """Override a base's value, as a config that inherits it would."""
    if not (isinstance(base, Mapping) and isinstance(own, Mapping)):
        return own
    if own.get('_delete_'):
        return {key: own[key] for key in own if key != '_delete_'}
    return {**base, **{key: _merged(base.get(key), own[key]) for key in own}}


def _segmenter(
    data: DataPlan, encoding: Encoding, plan: ModelPlan, load: Any
) -> list[dict[str, Any]]:
    has_values = encoding.form in ('values', 'palette')
    columns: list[Any] = [data.classes, encoding.palette]
    if has_values:
        columns.append(encoding.values)
    dataset = dict(
        type='mmdicattn.SegFolder',
        metainfo=dict(classes=_column(0), palette=_column(1)),
        encoding=_drop_none(
            form=encoding.form,
            values=_column(2) if has_values else None,
            ignore=encoding.ignore,
            exif=encoding.exif,
            threshold=encoding.threshold,
            one_bit=encoding.one_bit or None,
            uncovered=encoding.uncovered,
            class_property=encoding.class_property,
        ),
        **_drop_none(
            tags=data.rule.tags if any(data.rule.tags) else None,
            patterns=data.rule.patterns,
            format=data.rule.format,
        ),
    )
    # Above 255 classes, 255 is one of them.
    has_many = encoding.ignore_index != 255
    ignores = dict(ignore_index=encoding.ignore_index) if has_many else {}
    padding = dict(seg_pad_val=encoding.ignore_index) if has_many else {}
    model: dict[str, Any] = dict(
        data_preprocessor=dict(plan.preprocessing, size=_CROP, **padding),
        backbone=_backbone(plan),
        decode_head=dict(
            _decode_head(data, plan),
            num_classes=_CLASSES,
            **ignores,
        ),
        test_cfg=dict(
            crop_size=_CROP, stride=Code('(crop * 3 // 4,) * 2'), blend=True
        ),
    )
    if is_local(dict(model, type='mmdicattn.EncoderDecoder')):
        model['data_preprocessor']['test_cfg'] = dict(size_divisor=GRID)
        model['test_cfg'] = dict(mode='whole', box=_CROP)
    elif plan.start == 'encoder' and not data.scale:
        model['test_cfg'] = dict(mode='whole')
        stride = plan.strides[-model['decode_head']['num_coarse']]
        tokens = round(plan.crop * plan.backbone['zoom'] / stride)
        model['decode_head']['box'] = tokens, tokens
    if data.scale or data.areas.max() > _LARGE:
        model['test_cfg']['labels_only'] = True
    if data.bands.dtype:
        model['data_preprocessor']['type'] = 'mmdicattn.BandPreprocessor'
    if weights := data.balance.class_weight:
        loss = model['decode_head'].setdefault('loss_decode', {})
        loss['class_weight'] = weights
        model['decode_head']['match_areas'] = True
    scores = dict(iou_metrics=['mIoU', 'mDice'], score_absent=False)
    crops = dict(crop_size=_CROP, cat_max_ratio=data.balance.cat_max_ratio)
    settings: dict[str, Any] = dict(
        model=model,
        val_evaluator=scores | ignores,
        test_evaluator=Code('val_evaluator'),
    )
    if data.scale is None:
        pipelines = _fitted_pipelines(plan, load, crops | ignores, data.flip)
    else:
        pipelines = _scaled_pipelines(plan, load, crops, data.scale, data.flip)
        for split in 'val', 'test':
            loop = f'mmdicattn.Tiled{split.title()}Loop'
            settings[f'{split}_cfg'] = dict(type=loop, scale=_SCALE)
    classes = dict(classes=list(zip(*columns, strict=True)), dataset=dataset)
    return [classes, pipelines, settings]


def _fitted_pipelines(
    plan: ModelPlan, load: Any, crops: dict[str, Any], flip: bool
) -> dict[str, Any]:
    """Resize every image to about the same size."""
    scale = dict(scale=Code(f'({plan.aspect} * side, side)'), keep_ratio=True)
    ratios = _RATIOS if plan.start == 'encoder' else (0.75, 1.5)
    resize = dict(type='RandomResize', **scale, ratio_range=ratios)
    crop = dict(type='mmdicattn.RandomCrop', **crops)
    sides = (
        f'({plan.aspect} * {side}, {side})'
        for side in ('side * 3 // 4', 'side', 'side * 5 // 4')
    )
    resizes = [
        dict(type='Resize', scale=Code(x), keep_ratio=True) for x in sides
    ]
    return dict(
        crop=plan.crop,
        side=plan.side,
        train_pipeline=[load, _MASK, resize, crop, *[_FLIP] * flip, _PACK],
        test_pipeline=[load, dict(type='Resize', **scale), _MASK, _TEST_PACK],
        tta_pipeline=[
            load,
            _each(resizes, *[_FLIPS] * flip, [_MASK], [_PACK]),
        ],
    )


def _scaled_pipelines(
    plan: ModelPlan, load: Any, crops: dict[str, Any], scale: float, flip: bool
) -> dict[str, Any]:
    """Resize every image by the same factor."""
    crop = dict(load, type='mmdicattn.LoadCrop', **crops)
    crop.update(scale=_SCALE, ratio_range=_RATIOS)
    resize = dict(type='mmdicattn.Resize', scale_factor=_SCALE)
    resizes = [
        dict(resize, scale_factor=Code(f'{x} * scale'))
        for x in (0.9, 1.0, 1.1)
    ]
    return dict(
        crop=plan.crop,
        scale=float(scale),
        train_pipeline=[crop, *[_FLIP] * flip, _PACK],
        test_pipeline=[load, resize, _MASK, _TEST_PACK],
        tta_pipeline=[
            load,
            _each(resizes, *[_FLIPS] * flip, [_MASK], [_PACK]),
        ],
    )


def _each(*choices: list[Any]) -> dict[str, Any]:
    """Return the step that tries every combination of the choices."""
    return dict(type='TestTimeAug', transforms=list(choices))


def _decode_head(data: DataPlan, plan: ModelPlan) -> dict[str, Any]:
    if not (plan.is_pyramid or plan.start == 'encoder'):
        width = plan.widths[0]
        return dict(
            type='mmdicattn.FCNHead', in_channels=width, channels=width
        )
    head = dict(
        _delete_=True,
        type='mmdicattn.PyramidHead',
        in_channels=plan.widths,
        channels=_HEAD_WIDTHS.get(plan.widths[-1], 96),
        loss_decode=dict(type='CrossEntropyLoss', avg_non_ignore=True),
    )
    if plan.is_pyramid:
        return head
    coarse = min(plan.strides[-1], _COARSE)
    # A class of a few pixels' width is classified at stride 2.
    num_fine = 2 if data.balance.min_scale > 0.5 else 1
    return head | dict(
        channels=min(max(len(data.classes), _STEM[-num_fine]), 128),
        stem_channels=_STEM,
        num_fine=num_fine,
        num_coarse=sum(stride >= coarse for stride in plan.strides),
        attn_cfg=dict(type='mmdicattn.DicAttn', coder='ridge'),
    )


def _classifier(
    data: DataPlan, plan: ModelPlan, load: Any
) -> list[dict[str, Any]]:
    crop, pack = Code('crop'), dict(type='PackInputs')
    dataset = dict(type='mmdicattn.ImageFolder', classes=Code('classes'))
    # Unlike a crop, this cannot cut off what decides the class.
    fit: dict[str, Any] = dict(type='mmdicattn.Letterbox', size=crop)
    if data.bands.dtype:
        fit['fill'] = Code('mean')
    sizes = [fit, dict(fit, size=Code('crop * 9 // 8'))]
    flips = [_FLIP] * data.flip, [_FLIPS] * data.flip
    model: dict[str, Any] = dict(
        **_drop_none(data_preprocessor=plan.preprocessing or None),
        backbone=_backbone(plan),
        head=dict(in_channels=plan.widths[0], num_classes=_CLASSES),
    )
    if plan.is_pooled:
        model.update(neck=None)
    ratios = 0.7, 1
    if plan.start == 'encoder':  # Margins and smoothing spoil a linear head.
        ratios = 0.9, 1
        model['head'].update(loss=dict(_delete_=True, type='CrossEntropyLoss'))
    topk = dict(topk=Code('(1, 5) if len(classes) > 5 else (1,)'))
    return [
        dict(classes=data.classes, dataset=dataset),
        dict(
            crop=plan.crop,
            train_pipeline=[
                load,
                dict(fit, ratio_range=ratios),
                *flips[0],
                pack,
            ],
            test_pipeline=[load, fit, pack],
            tta_pipeline=[load, _each(sizes, *flips[1], [pack])],
        ),
        dict(
            model=model,
            val_evaluator=topk,
            test_evaluator=Code('val_evaluator'),
        ),
    ]


def _backbone(plan: ModelPlan) -> dict[str, Any]:
    if plan.backbone.get('img_size') == plan.crop:
        return dict(plan.backbone, img_size=Code('crop'))
    return plan.backbone


def _loaders(data: DataPlan, schedule: Schedule) -> dict[str, Any]:
    loaders: dict[str, Any] = {}
    splits = dict(data.splits)
    if schedule.val_step > 1:  # A test still takes all of them.
        splits.setdefault('test', splits['val'])
    for split, files in splits.items():
        where: dict[str, Any] = dict(data_root=str(files.images))
        if files.masks:
            images, masks = str(files.images), str(files.masks)
            where = dict(data_prefix=dict(img_path=images, seg_map_path=masks))
        pipeline = 'train_pipeline' if split == 'train' else 'test_pipeline'
        lists = dict(ann_file=files.listing, exclude=files.exclusion)
        where.update({key: str(path) for key, path in lists.items() if path})
        where.update(_drop_none(subset=files.subset), pipeline=Code(pipeline))
        loader = loaders[f'{split}_dataloader'] = dict[str, Any](dataset=where)
        if split == 'train':
            loader.update(batch_size=schedule.batch_size)
            where.update(_drop_none(views=schedule.views))
        elif split == 'val' and schedule.val_step > 1:
            count = len(files.names)
            step = min(schedule.val_step, count)
            where.update(indices=Code(f'list(range(0, {count}, {step}))'))
        where['**'] = Code('dataset')
        # Workers would queue up tiles, or each keep the same views.
        if schedule.views or (data.scale and split != 'train'):
            loader.update(num_workers=0)
    loaders.setdefault('test_dataloader', Code('val_dataloader'))
    return loaders


def _training(
    data: DataPlan, plan: ModelPlan, schedule: Schedule
) -> dict[str, Any]:
    hooks = dict(
        checkpoint=dict(interval=schedule.save_interval),
        **_drop_none(distill=plan.distill),
    )
    if data.allow_copies:
        hooks.update(data_check=dict(allow_copies=True))
    wrapper = _optim_wrapper(data, plan, schedule)
    if schedule.bfloat16:
        wrapper.update(type='AmpOptimWrapper', dtype='bfloat16')
    return dict(
        optim_wrapper=wrapper,
        train_cfg=dict(
            max_iters=schedule.steps, val_interval=schedule.val_interval
        ),
        default_hooks=hooks,
    )


def _optim_wrapper(
    data: DataPlan, plan: ModelPlan, schedule: Schedule
) -> dict[str, Any]:
    if plan.start == 'scratch':
        lr = 1e-3 if plan.is_pyramid else 3e-4
        return dict(optimizer=dict(lr=4e-3 if plan.widths[-1] < 192 else lr))
    if plan.start == 'encoder':
        lr = 6e-3
        if plan.is_pooled:  # A linear head overfits if its weights move far.
            distance = 3e-4 * max(data.count('train'), 400)
            lr = float(f'{min(distance / schedule.steps, 2e-3):.2g}')
        keys = dict(network=dict(lr_mult=round(plan.encoder_lr / lr, 4)))
    elif plan.start == 'trained':
        # The key 'head' matches decode_head too.
        lr, keys = 2e-4, dict(head=dict(lr_mult=10.0))
    else:
        base = load_config('_base_/converted').to_dict()['optim_wrapper']
        lr = base['optimizer']['lr']
        keys = base['paramwise_cfg']['custom_keys']
        keys['head'] = keys.pop('decode_head')
        keys = {name: rule for name, rule in keys.items() if 'lr_mult' in rule}
    return dict(optimizer=dict(lr=lr), paramwise_cfg=dict(custom_keys=keys))


def _column(index: int) -> Code:
    return Code(f'[row[{index}] for row in classes]')


def _drop_none(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value is not None}


def _assignment(name: str, value: Any) -> str:
    return f'{name} = {_source(value, 0, len(name) + 3)}'


def _source(value: Any, indent: int, used: int) -> str:
    """Format a value whose line already holds ``used`` characters."""
    if isinstance(value, Code):
        return value
    if isinstance(value, Mapping):
        if all(map(_is_keyword, value)):
            heads = [key if key == '**' else f'{key}=' for key in value]
            ends = 'dict(', ')'
        else:
            heads, ends = [f'{_source(x, 0, 0)}: ' for x in value], ('{', '}')
        items = list(value.values())
    elif isinstance(value, list | tuple):
        heads, items = [''] * len(value), list(value)
        ends = ('[', ']') if isinstance(value, list) else ('(', ')')
    else:
        return escape(repr(value))

    inner = indent + 4
    parts = [
        head + _source(item, inner, inner + len(head) + 1)
        for head, item in zip(heads, items, strict=True)
    ]
    comma = ',' if isinstance(value, tuple) and len(value) == 1 else ''
    line = f'{ends[0]}{", ".join(parts)}{comma}{ends[1]}'
    if used + len(line) <= _WIDTH and '\n' not in line:
        return line
    rows = ''.join(f'{" " * inner}{part},\n' for part in parts)
    return f'{ends[0]}\n{rows}{" " * indent}{ends[1]}'


def _is_keyword(key: Any) -> bool:
    """Whether a key can be a keyword of ``dict``. '**' unpacks its value."""
    return key == '**' or (str(key).isidentifier() and not iskeyword(key))
