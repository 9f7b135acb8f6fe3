"""The baselines that a config's model is timed against."""

import copy
from collections.abc import Sequence
from typing import Any

from mmengine.config import Config, ConfigDict

from mmdicattn.inference.configs import SEGMENTATION, task_of
from mmdicattn.registry import MODELS
from mmdicattn.runtime.config import (
    ConfigLike,
    config_name,
    config_stem,
    load_config,
)

TITLES = {
    'config': 'This config',
    'sa': 'With fused self-attention',
    'stock': "mmseg's Segmenter",
    'offset': 'With offset attention',
}
_OUR_BACKBONES = 'mmdicattn.DicAttnViT', 'mmdicattn.PCT', 'mmdicattn.PointMAE'
_OUR_OPTIONS = 'channels_last', 'fused_attention'  # Of the segmentor.

# The arguments that DicAttnViT shares with mmseg's VisionTransformer. Their
# defaults are the same too.
_SHARED_ARGUMENTS = (
    'img_size',
    'patch_size',
    'in_channels',
    'embed_dims',
    'num_layers',
    'mlp_ratio',
    'patch_bias',
    'with_cls_token',
    'out_indices',
    'final_norm',
    'norm_cfg',
    'drop_rate',
    'drop_path_rate',
    'with_cp',
)


def model_and_baselines(cfg: Config) -> dict[str, ConfigDict]:
    """Return the config's model and, for our backbones, its baselines."""
    models = dict(config=cfg.model)
    if (kind := cfg.model.backbone.type) not in _OUR_BACKBONES:
        return models
    models['sa'] = _with_mixer(cfg.model, 'mmdicattn.SelfAttention')
    if kind == 'mmdicattn.PCT':
        models['offset'] = _with_mixer(cfg.model, 'mmdicattn.OffsetAttention')
    if task_of(cfg) == SEGMENTATION:
        models['stock'] = _stock_segmenter(cfg.model)
    return models


def model_and_rivals(
    cfg: Config, rivals: Sequence[ConfigLike]
) -> dict[str, ConfigDict]:
    """Return the config's model, and each rival's by its file's name."""
    models = dict(config=cfg.model)
    for rival in rivals:
        other = load_config(rival)
        if other.get('default_scope') != cfg.default_scope:
            raise ValueError(
                f'The rival {config_name(rival)} is no config of '
                f'{cfg.default_scope}, as the first one is.'
            )
        name = config_stem(other)
        while name in models or name in TITLES:
            name += "'"
        models[name] = other.model
    return models


def _with_mixer(model: ConfigDict, mixer: str) -> ConfigDict:
    model = copy.deepcopy(model)
    model.backbone.attn_cfg = dict(type=mixer)
    return model


def _stock_segmenter(model: ConfigDict) -> ConfigDict:
    """Return a model of the same size that uses only mmseg's classes."""
    ours = model.backbone
    backbone = {key: ours[key] for key in _SHARED_ARGUMENTS if key in ours}
    backbone['type'] = 'VisionTransformer'
    backbone['num_heads'] = max(ours.get('embed_dims', 768) // 64, 1)
    shared = {k: v for k, v in model.items() if k not in _OUR_OPTIONS}
    return ConfigDict(_with_stock_classes({**shared, 'backbone': backbone}))


def _with_stock_classes(node: Any) -> Any:
    if isinstance(node, list):
        return [_with_stock_classes(item) for item in node]
    if not isinstance(node, dict):
        return node
    node = {key: _with_stock_classes(value) for key, value in node.items()}
    if str(node.get('type')).startswith('mmdicattn.'):
        bases = MODELS.get(node['type']).__mro__
        stock = (b for b in bases if b.__module__.startswith('mmseg.'))
        node['type'] = next(stock, bases[0])
    return node
