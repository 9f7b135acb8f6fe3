"""The config with which ``test`` scores a checkpoint, on any folder."""

import sys
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdicattn.inference.configs import (
    CLASSIFICATION,
    SEGMENTATION,
    dataset_of,
    require_task,
    task_of,
    type_name,
)
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.io.drawn.export import list_entries, pairs_of
from mmdicattn.io.drawn.files import subset_in
from mmdicattn.io.encoding import background_of
from mmdicattn.io.folders import (
    SPLITS,
    find_split,
    is_image_file,
    list_images,
    walk,
)
from mmdicattn.io.problems import abbreviate
from mmdicattn.io.reader import open_image
from mmdicattn.runtime.config import ConfigLike
from mmdicattn.runtime.data_folders import datasets_in
from mmdicattn.runtime.trained import Trained, read_trained
from mmdicattn.shipped import SHIPPED
from mmdicattn.workflows.new_config.pairing import drawn_format, find_rule

_SPLIT_NAMES: dict[Any, str] = dict(
    train='training', val='validation', test='test'
)
# What a checkpoint's config may decide. The rest could name files to write.
_FROM_CHECKPOINT = (
    'model',
    'data_preprocessor',
    'test_cfg',
    'test_dataloader',
    'val_dataloader',
    'tta_pipeline',
)


def checkpoint_config(
    config: ConfigLike | None,
    checkpoint: str | Path,
    images: str | Path | None,
    masks: str | Path | None,
    check_sizes: bool,
    class_property: str | None,
) -> Config:
    """Return a config for the checkpoint's own test set, or for a folder."""
    trained = read_trained(checkpoint, config)
    cfg = trained.cfg if config is not None else _from_recorded(trained)
    if images is None:
        if not cfg.get('test_dataloader'):
            raise ValueError(
                f'{checkpoint} records no test set. Give a folder after it.'
            )
        return cfg
    spec, images = trained.spec, Path(images).expanduser().absolute()
    split = _split_of(images, trained.cfg)
    require_task(spec.task, 'Testing a folder', SEGMENTATION, CLASSIFICATION)
    if spec.task == SEGMENTATION:
        masks = Path(masks or images).expanduser().absolute()
        if format := drawn_format(images, masks):
            dataset, names = _drawn_data(spec, images, masks, format)
            if class_property:
                dataset['encoding'].update(class_property=class_property)
        else:
            dataset, names = _mask_data(spec, images, masks)
        dataset.update(
            type='mmdicattn.SegFolder',
            data_prefix=dict(img_path=str(images), seg_map_path=str(masks)),
            metainfo=dict(classes=[*spec.classes], palette=spec.colours),
        )
        split = _SPLIT_NAMES.get(dataset.get('subset'), split)
        for name in names if check_sizes else ():
            spec.check_size(open_image(images / name).header)
    elif masks:
        raise ValueError('A classifier takes one folder, of class folders.')
    else:
        dataset = dict(type='mmdicattn.ImageFolder', data_root=str(images))
        dataset.update(classes=[*spec.classes])
    sampler = dict(type='DefaultSampler', shuffle=False)
    dataset.update(pipeline=spec.pipeline())
    cfg.scored_split = split
    cfg.test_dataloader = dict(batch_size=1, sampler=sampler, dataset=dataset)
    tta = cfg.get('tta_pipeline')
    if tta and tta[0] != dataset['pipeline'][0]:
        cfg.pop('tta_pipeline')  # It reads another kind of dataset.
    if spec.task == SEGMENTATION:
        cfg.test_evaluator = _own_scores(spec)
    return cfg


def use_scale(cfg: Config, scale: float | None, memory: int | None) -> bool:
    """Apply ``--scale`` and ``--memory``. Return whether it tests in tiles."""
    if task_of(cfg) != SEGMENTATION:
        if scale is not None or memory is not None:
            raise ValueError('--scale and --memory are for segmenters.')
        return False
    spec = ModelSpec.from_config(cfg).at_scale(scale)
    spec.apply_tiling(cfg)
    dataset = dataset_of(cfg, 'test')
    if 'LoadMask' in map(type_name, dataset.pipeline):
        # Large images fit in memory only without their logits and int64.
        cfg.model.test_cfg.labels_only = True
        if (pack := dataset.pipeline[-1]).type == 'PackSegInputs':
            pack.type = 'mmdicattn.PackSegInputs'
        if scale is not None:
            dataset.pipeline = spec.pipeline()
    if memory is not None:
        if spec.scale is None:
            raise ValueError('--memory sizes the tiles, and so needs --scale.')
        cfg.test_cfg.memory = memory
    return spec.scale is not None


def _from_recorded(trained: Trained) -> Config:
    recorded, spec = trained.cfg, trained.spec
    is_segmenter = spec.task == SEGMENTATION
    base = SHIPPED / f'_base_/runtime_{"seg" if is_segmenter else "cls"}.py'
    cfg = Config.fromfile(base)
    cfg.update(
        {key: recorded[key] for key in _FROM_CHECKPOINT if key in recorded}
    )
    if not is_segmenter:
        cfg.test_evaluator.topk = (1, 5) if len(spec.classes) > 5 else (1,)
    elif 'SegFolder' in str(cfg.get('test_dataloader')):
        cfg.test_evaluator = _own_scores(spec)
    spec.apply_tiling(cfg)
    cfg.update(work_dir='work_dirs/test', optim_wrapper=None)
    if not cfg.get('val_dataloader'):
        cfg.update(val_cfg=None, val_evaluator=None)
    return cfg


def _split_of(images: Path, cfg: Config) -> str:
    """Name the set of the training's that a folder overlaps, if any."""
    folder = images.resolve()
    for split, name in dict(train='training', val='validation').items():
        for dataset in datasets_in(cfg.get(f'{split}_dataloader') or {}):
            prefix = dataset.get('data_prefix') or ''
            inner = (
                prefix.get('img_path') if isinstance(prefix, dict) else prefix
            )
            parts = [*filter(None, [dataset.get('data_root'), inner])]
            own = Path(*parts).resolve()
            if not parts:
                continue
            if (subset := dataset.get('subset')) and own in folder.parents:
                if subset_in(*folder.relative_to(own).parts) in (None, subset):
                    return name
            elif own.is_relative_to(folder) or own in folder.parents:
                return name
    return 'test'


def _own_scores(spec: ModelSpec) -> dict[str, Any]:
    return dict(
        type='mmdicattn.IoUMetric',
        iou_metrics=['mIoU', 'mDice'],
        ignore_index=255 if len(spec.classes) <= 255 else 2**16 - 1,
        collect_device='gpu',
    )


def _mask_data(
    spec: ModelSpec, images: Path, masks: Path
) -> tuple[Any, list[str]]:
    """The masks must be encoded as the training's, or as ``predict``'s."""
    if (encoding := spec.encoding or spec.stock_encoding) is None:
        raise ValueError(
            'The weights do not record how their masks are encoded. Use a '
            'checkpoint from training, or name the folders in a config.'
        )
    if encoding.get('form') == 'shapes':
        encoding = dict(form='values', exif=encoding['exif'])
    rule = find_rule(images, masks)
    pairs = find_split(images, masks, rule)[0].mask_names
    spare = sorted(
        {*filter(is_image_file, walk(masks, images))} - {*pairs.values()}
    )
    if spare and masks != images:
        print(f'No image has the mask {abbreviate(spare)}.', file=sys.stderr)
    return dict(encoding=encoding, **rule._asdict()), [*pairs]


def _drawn_data(
    spec: ModelSpec, images: Path, labels: Path, format: str
) -> tuple[Any, list[str]]:
    """Classes match by name. Of an export with splits, take the last."""
    entries = list_entries(images, labels, format)
    encoding = dict(spec.encoding or {})
    if encoding.get('form') != 'shapes':
        ignored = [x for x in encoding.get('ignore', []) if isinstance(x, str)]
        encoding = dict(
            form='shapes',
            ignore=ignored,
            exif=encoding.get('exif'),
            uncovered=background_of(spec.classes),
        )
    subsets = {entry.subset for entry in entries}
    subset = next((x for x in reversed(SPLITS) if x in subsets), None)
    outside = (
        repr(encoding['uncovered'])
        if encoding.get('uncovered')
        else 'not scored'
    )
    print(f'Pixels outside all shapes are {outside}.', file=sys.stderr)
    if spare := sorted({*list_images(images)} - {x.image for x in entries}):
        print(f'There are no labels for {abbreviate(spare)}.', file=sys.stderr)
    dataset = dict(encoding=encoding, format=format, subset=subset)
    return dataset, [*pairs_of(entries, labels, subset)]
