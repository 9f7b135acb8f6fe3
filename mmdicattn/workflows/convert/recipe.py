"""Putting a source's backbone into the user's config, and checking it."""

import math
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from mmengine.config import Config
from torch import Tensor

from mmdicattn.inference.configs import SEGMENTATION, task_of, type_name
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.inference.torch_backend import build_quietly
from mmdicattn.layers import DicAttn

from .crops import pipeline_size
from .sources.source import Source

_DIC_ATTN = 'mmdicattn.DicAttn'
# These backbone arguments affect training, and not the architecture.
_TRAINING_ARGS = ('drop_rate', 'drop_path_rate', 'frozen_stages', 'with_cp')


def check_task(cfg: Config) -> None:
    is_known = cfg.get('default_scope') in ('mmseg', 'mmpretrain')
    has_head = 'decode_head' in cfg.model or 'head' in cfg.model
    if not (is_known and has_head and 'backbone' in cfg.model):
        raise ValueError(
            'The config must be a segmenter of mmseg or a classifier of '
            'mmpretrain, with a backbone, a head and that default_scope. For '
            'another project, convert with a shipped config and copy '
            'model.backbone from the result.'
        )


def layer_arguments(
    cfg: Config, layer_args: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the config's Dic-Attn, or the one that converts best."""
    if reserved := sorted({'type', 'embed_dims', 'keep'} & set(layer_args)):
        raise ValueError(f'--layer-args cannot set {reserved[0]}.')
    backbone = cfg.model.backbone
    found = backbone.get('layer_args')
    if found is None:
        found = dict(coder='ridge', local=True)
    mixers = backbone.get('attn_cfg')
    for mixer in mixers if isinstance(mixers, list | tuple) else [mixers]:
        if mixer and mixer.get('type') in (_DIC_ATTN, DicAttn):
            found = {key: mixer[key] for key in mixer if key != 'type'}
            break
    return {**found, **layer_args}


def training_size(cfg: Config) -> tuple[int, int]:
    return _preprocessor(cfg).get('size') or pipeline_size(cfg)


def set_backbone(cfg: Config, source: Source) -> None:
    """Give the config the source's backbone, width and normalisation."""
    model, old = cfg.model, cfg.model.backbone
    model.backbone = dict(
        source.backbone,
        out_indices=_out_indices(old, source.args['depth']),
        **{key: old[key] for key in _TRAINING_ARGS if key in old},
    )
    for key in ('pretrained', 'init_cfg'):
        model.pop(key, None)
    cfg.load_from, cfg.resume = None, False

    if task_of(cfg) != SEGMENTATION:
        _pool_patches(model)
    _set_width(model, source.args['embed_dim'])
    preprocessor = _preprocessor(cfg)
    preprocessor.pop('rgb_to_bgr', None)
    is_bgr = not ModelSpec.from_config(cfg, splits=['train']).is_rgb
    preprocessor[
        'bgr_to_rgb' if task_of(cfg) == SEGMENTATION else 'to_rgb'
    ] = is_bgr
    for key, values in source.statistics.items():
        preprocessor[key] = values[: source.args['in_chans']]

    imports = cfg.setdefault('custom_imports', {}).get('imports') or []
    imports = [imports] if isinstance(imports, str) else list(imports)
    if not any(name.startswith('mmdicattn') for name in imports):
        cfg.custom_imports.imports = [*imports, 'mmdicattn']


def check_learning_rate(cfg: Config) -> None:
    wrapper = cfg.get('optim_wrapper') or {}
    optimizer = wrapper.get('optimizer') or {}
    # These may already lower the backbone's rate. SGD's rates are not checked.
    keys = (wrapper.get('paramwise_cfg') or {}).get('custom_keys') or {}
    if 'constructor' in wrapper or any('backbone' in key for key in keys):
        return
    if 'Adam' in str(optimizer.get('type')) and optimizer.get('lr', 0) > 2e-4:
        warnings.warn(
            f"The config's learning rate of {optimizer['lr']:g} is likely to "
            'undo the pretrained weights. See the rates in '
            'configs/_base_/converted.py.',
            stacklevel=2,
        )


def set_teacher(cfg: Config, teacher: Any, checkpoint: Path) -> None:
    """Complete the config's DistillHook, or remove it if there is no need."""
    hooks = cfg.setdefault('default_hooks', {})
    settings = hooks.pop('distill', None) or {}
    if teacher is not None:
        teacher = {k: v for k, v in teacher.items() if k not in _TRAINING_ARGS}
        hooks['distill'] = dict(
            settings,
            type='mmdicattn.DistillHook',
            teacher=teacher,
            checkpoint=checkpoint.as_posix(),
        )


def _preprocessor(cfg: Config) -> Any:
    """Return the data preprocessor, moving a top-level one into the model."""
    if cfg.model.get('data_preprocessor') is None:
        default = (
            dict(type='SegDataPreProcessor')
            if task_of(cfg) == SEGMENTATION
            else {}
        )
        cfg.model.data_preprocessor = cfg.pop('data_preprocessor', default)
    return cfg.model.data_preprocessor


def _out_indices(backbone: Mapping[str, Any], depth: int) -> list[int]:
    """Scale the config's ``out_indices`` to the source's depth."""
    indices = backbone.get('out_indices')
    if not isinstance(indices, Sequence):
        indices = [-1 if indices is None else indices]
    timm_args = backbone.get('model_args') or {}
    old_depth = backbone.get('num_layers', timm_args.get('depth'))
    if not isinstance(old_depth, int):  # The indices count stages.
        old_depth = max(max(indices) + 1, -min(indices))
    fractions = [(index % old_depth + 1) / old_depth for index in indices]
    scaled = [math.ceil(round(x * depth, 6)) - 1 for x in fractions]
    if len(set(scaled)) < len(set(fractions)):
        raise ValueError(
            f"The config's out_indices={indices} do not fall on different "
            f'blocks of a source that has {depth}.'
        )
    return scaled


def _pool_patches(model: Any) -> None:
    """Pool the patches, as a class token learns little from Dic-Attn."""
    if model.get('neck') is None:
        model.neck = dict(type='GlobalAveragePooling')
    if type_name(model.head) == 'VisionTransformerClsHead':
        model.head.type = 'LinearClsHead'
        for key in ('hidden_dim', 'act_cfg'):
            model.head.pop(key, None)


def _set_width(model: Any, width: int) -> None:
    """Set ``in_channels`` of the neck if it has that, or else of the heads."""
    neck = model.get('neck')
    modules = [neck]
    if not (isinstance(neck, Mapping) and 'in_channels' in neck):
        modules = []
        for name in ('decode_head', 'auxiliary_head', 'head'):
            heads = model.get(name) or []
            modules += heads if isinstance(heads, list) else [heads]
    for module in modules:
        old = module.get('in_channels')
        if module.get('num_convs') == 0 and module.get('channels') == old:
            module['channels'] = width
        if isinstance(old, Sequence):
            module['in_channels'] = [width] * len(old)
        elif old is not None:
            module['in_channels'] = width


@torch.no_grad()
def build_model(cfg: Config) -> Any:
    """Build the model and run it once, to fail before the slow fit."""
    model = build_quietly(cfg.model)
    backbone = model.backbone
    shape = backbone.in_channels, *backbone.vit.patch_embed.img_size
    try:
        model.eval()(torch.zeros(1, *shape), mode='predict')
    except Exception as error:  # Heads raise many kinds of error.
        raise ValueError(
            "The config's neck or head cannot read this backbone, whose "
            f'outputs are {len(backbone.widths)} maps of '
            f'{backbone.widths[0]} channels at one stride, without a class '
            f'token ({error!r}).'
        ) from error
    return model


def matching_heads(
    model: Any, saved: Mapping[str, Tensor]
) -> dict[str, Tensor]:
    """Return the saved weights of each neck or head that matches exactly."""
    heads: dict[str, Tensor] = {}
    for name, part in model.named_children():
        prefix = f'{name}.'
        weights = {k: v for k, v in saved.items() if k.startswith(prefix)}
        if _shapes(weights) == _shapes(part.state_dict(prefix=prefix)):
            heads.update(weights)
    return heads


def _shapes(state: Mapping[str, Tensor]) -> dict[str, torch.Size]:
    return {key: value.shape for key, value in state.items()}
