"""Choosing the backbone to train, and the size of its inputs."""

import copy
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope

from mmdicattn.checkpoint.config import WEIGHTS
from mmdicattn.inference.configs import CLOUDS
from mmdicattn.io.raster import ReadOptions
from mmdicattn.models.pyramid import ARCHS
from mmdicattn.runtime.trained import Trained, read_trained
from mmdicattn.validation import check_choice

from .encoder import DEFAULT, named_encoder, plan_encoder
from .plans import ENCODER, PYRAMID, VIT, ModelPlan

BACKBONES = 'vit', 'pyramid'
_ENCODER_KEYS = (
    'type',
    'model_name',
    'model_args',
    'out_indices',
    'mean',
    'std',
)
# Width, depth, patch, and the largest crops to segment and to classify.
MODEL_SIZES = dict(
    xs=(96, 4, 8, 128, 64),
    t=(192, 12, 16, 512, 224),
    s=(384, 12, 16, 512, 224),
    b=(768, 12, 16, 512, 224),
)


class Pretrained(NamedTuple):
    path: Path
    trained: Trained


class Start(NamedTuple):
    """What a model starts from: an encoder, other weights, or nothing."""

    encoder: dict[str, Any] | None = None  # A TimmEncoder's settings.
    pretrained: Pretrained | None = None
    backbone: str = 'vit'
    size: str = 't'


def choose_start(
    encoder: str | None,
    checkpoint: Path | None,
    backbone: str | None,
    model: str | None,
) -> Start:
    """Check the flags, and find the weights that they name."""
    flags = {
        '--encoder': encoder,
        '--from': checkpoint,
        '--backbone' if backbone else '--model': backbone or model,
    }
    if len(given := [flag for flag, value in flags.items() if value]) > 1:
        raise ValueError(
            f'{given[0]} brings its own backbone. Drop {given[1]}.'
        )
    if backbone or model:
        start = Start(backbone=backbone or 'vit', size=model or 't')
        check_choice('backbone', start.backbone, BACKBONES)
        check_choice(
            'model',
            start.size,
            ARCHS if backbone == 'pyramid' else MODEL_SIZES,
        )
        return start
    if not checkpoint:
        return Start(named_encoder(str(encoder or DEFAULT)))
    trained = read_trained(checkpoint)
    if trained.spec.task == CLOUDS or 'backbone' not in trained.cfg.model:
        raise ValueError(f'{checkpoint} holds no backbone for images.')
    pretrained = Pretrained(checkpoint, trained)
    saved = trained.cfg.to_dict()['model']['backbone']
    if saved['type'] != ENCODER:
        return Start(pretrained=pretrained)
    kept = {key: saved[key] for key in _ENCODER_KEYS if key in saved}
    return Start(dict(kept, init_cfg=_init_cfg(checkpoint)), pretrained)


def plan_model(
    start: Start,
    size: tuple[int, int],
    crop: int | None,
    segments: bool,
    bands: ReadOptions,
    std: Sequence[float] | None,
    is_scaled: bool,
) -> ModelPlan:
    """``size`` is the images' median short side and long side."""
    encoder, pretrained, kind, model = start
    if pretrained is not None:
        _check_same_bands(pretrained, bands)
    if encoder is None:
        plan = _plan_backbone(pretrained, kind, model, size, crop, segments)
    else:
        plan = plan_encoder(encoder, size, crop, segments, bands, is_scaled)
    if encoder and pretrained:  # Refuse weights that lack a part of it.
        backbone = dict(plan.backbone, in_channels=bands.channels)
        _output_shapes(
            backbone, plan.crop, pretrained.trained, pretrained.path
        )
    if not bands.dtype:
        return plan
    order = {'bgr_to_rgb' if segments else 'to_rgb': False}
    return plan._replace(
        backbone=dict(plan.backbone, in_channels=bands.channels),
        preprocessing=dict(mean=bands.fill, std=std, **order),
    )


def _init_cfg(checkpoint: Path) -> dict[str, str]:
    return dict(
        type='Pretrained', checkpoint=str(checkpoint), prefix='backbone.'
    )


def _check_same_bands(pretrained: Pretrained, bands: ReadOptions) -> None:
    before, now = (
        f'{x.channels} bands' if x.dtype else 'pictures'
        for x in (pretrained.trained.spec.bands, bands)
    )
    if before != now:
        raise ValueError(
            f'{pretrained.path} was trained on {before}, and these images are '
            f'read as {now}. Pick the same with --bands, or drop --from.'
        )


def _plan_backbone(
    pretrained: Pretrained | None,
    kind: str,
    model: str,
    size: tuple[int, int],
    crop: int | None,
    segments: bool,
) -> ModelPlan:
    width, depth, patch, *limits = MODEL_SIZES[model]
    # A segmenter crops the short side, and a classifier fits the long one.
    wanted = crop or min(
        (size[0], limits[0]) if segments else (size[1], limits[1])
    )
    stem_stride = 4 if wanted >= 128 else 2 if wanted >= 64 else 1
    # The crop is a multiple of the last map's stride.
    if pretrained is not None:
        saved = pretrained.trained.cfg.model.backbone
        saved = {**saved, **saved.get('model_args', {})}
        stride = saved.get('patch_size', 8 * saved.get('stem_stride', 4))
    elif kind == 'pyramid':
        stride = 8 * stem_stride
    else:
        while patch > 2 and wanted < 8 * patch:  # Keep 8 x 8 tokens.
            patch //= 2
        stride = patch
    crop = max(wanted // stride, 1) * stride
    side = max(min(size[0], crop * 3 // 2), crop) if segments else crop
    sizes = crop, side, max(math.ceil(size[1] / size[0]), 4)
    if pretrained is not None:
        return _plan_fine_tuning(*pretrained, sizes, segments)
    if kind == 'pyramid':
        return _plan_pyramid(model, stem_stride, sizes, segments)
    backbone = dict(
        type=VIT,
        img_size=crop,
        patch_size=patch,
        embed_dims=width,
        num_layers=depth,
        attn_cfg=dict(type='mmdicattn.DicAttn', local=True),
        with_cls_token=False,
        final_norm=True,
    )
    backbone |= dict(mlp_ratio=2) if depth < 12 else dict(drop_path_rate=0.1)
    return ModelPlan(backbone, [width], *sizes, {}, 'scratch')


def _plan_pyramid(
    arch: str, stem_stride: int, sizes: tuple[int, int, int], segments: bool
) -> ModelPlan:
    backbone = dict(
        type=PYRAMID,
        arch=arch,
        attn_cfg=dict(type='mmdicattn.DicAttn', coder='ridge'),
        stem_stride=stem_stride,
        out_indices=(stages := _pyramid_stages(segments)),
        drop_path_rate=0.0 if arch == 'xs' else 0.1,
    )
    widths = [ARCHS[arch]['embed_dims'][stage] for stage in stages]
    return ModelPlan(backbone, widths, *sizes, {}, 'scratch')


def _pyramid_stages(segments: bool) -> tuple[int, ...]:
    return (0, 1, 2, 3) if segments else (3,)


def _plan_fine_tuning(
    path: Path, trained: Trained, sizes: tuple[int, int, int], segments: bool
) -> ModelPlan:
    source = trained.cfg
    backbone = source.to_dict()['model']['backbone']
    if backbone['type'] == VIT:
        backbone['img_size'] = sizes[0]
    elif backbone['type'] == PYRAMID:
        backbone['out_indices'] = _pyramid_stages(segments)
    elif '.' not in backbone['type']:
        backbone['type'] = f'{source.default_scope}.{backbone["type"]}'
    backbone.pop('init_cfg', None)
    *finer, shape = _output_shapes(backbone, sizes[0], trained, path)
    if segments and len(shape) != 4:
        raise ValueError(
            f'The backbone of {path} gives one vector for an image, and a '
            'segmenter needs a map.'
        )
    backbone['init_cfg'] = _init_cfg(path)
    distill = source.to_dict().get('default_hooks', {}).get('distill')
    is_converted = bool(distill) or path.resolve().name == WEIGHTS
    start = 'converted' if is_converted else 'trained'
    mean, std, takes_rgb = trained.spec.normalisation
    order = 'bgr_to_rgb' if segments else 'to_rgb'
    preprocessing = {'mean': mean, 'std': std, order: takes_rgb}
    extras = _locate_teacher(distill, path), len(shape) == 2
    shapes = [*finer, shape] if backbone['type'] == PYRAMID else [shape]
    widths = [x[1] for x in shapes]
    return ModelPlan(backbone, widths, *sizes, preprocessing, start, *extras)


@torch.no_grad()
def _output_shapes(
    backbone: dict[str, Any], crop: int, trained: Trained, path: Path
) -> list[torch.Size]:
    """Check that the weights match the backbone, and run it once."""
    with DefaultScope.overwrite_default_scope(trained.cfg.default_scope):
        model = revert_sync_batchnorm(MODELS.build(copy.deepcopy(backbone)))
    saved = trained.checkpoint['state_dict']
    for key in model.state_dict():
        if f'backbone.{key}' not in saved:
            raise ValueError(f'{path} lacks backbone.{key}.')
    model.eval()
    image = torch.zeros(1, trained.spec.bands.channels, crop, crop)
    return [x.shape for x in model(image)]


def _locate_teacher(distill: dict[str, Any] | None, checkpoint: Path) -> Any:
    """The teacher's path is relative to where the conversion ran."""
    if not (distill and distill.get('checkpoint')):
        return None
    teacher = Path(distill['checkpoint'])
    folders = checkpoint.resolve().parents
    for path in *(x / teacher.name for x in folders[:2]), teacher.absolute():
        if path.is_file():
            return dict(distill, checkpoint=str(path))
    print(f'The teacher {teacher} is gone, so the config does not distil.')
    return None
