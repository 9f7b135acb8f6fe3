"""Checkpoints of mmseg, mmpretrain and this package.

Their configs are read as data: the source model is never built.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from mmdicattn.checkpoint.config import recorded_config
from mmdicattn.inference.configs import type_name
from mmdicattn.io.problems import abbreviate

from .files import read_weights
from .source import (
    Source,
    Tensors,
    backbone_config,
    complete_state,
    malformed_config,
    per_channel,
    reject,
    rename_weights,
    size_pair,
    unsupported,
)

Cfg = Mapping[str, Any]

_ADVICE = 'Give the config that it was trained with as --source-config.'
_BACKBONES = 'VisionTransformer', 'DistilledVisionTransformer', 'DicAttnViT'
_TIMM_OR_TRANSFORMERS = 'blocks.0.attn.qkv.weight', 'embeddings.cls_token'
# These rename mmpretrain's weights. mmseg's already have our names.
_RULES = {
    r'\.attn\.qkv\.': '.attn.attn.in_proj_',
    r'\.attn\.proj\.': '.attn.attn.out_proj.',
    r'\.(attn|ffn)\.gamma': '.gamma',
}
# These options leave the patch features of the last block as they are.
_IGNORED = {
    *('type', '_scope_', 'init_cfg', 'pretrained', 'with_cp', 'norm_eval'),
    *('drop_rate', 'attn_drop_rate', 'drop_path_rate', 'interpolate_mode'),
    *('out_indices', 'out_origin', 'out_type', 'output_cls_token'),
    *('frozen_stages', 'frozen_exclude'),
}
# These options are supported at these values only.
_FIXED: dict[str, list[Any]] = dict(
    act_cfg=[dict(type='GELU')],
    ffn_type=['origin'],
    num_fcs=[2],
    patch_norm=[False],
    patch_pad=['corner', 'same', 0],
    pre_norm=[False],
    avg_token=[False],
    local=[False],
)
# These are the default arguments of mmseg's and mmpretrain's ViTs.
_COMMON = dict(img_size=224, patch_size=16, in_channels=3, with_cls_token=True)
_MMSEG_DEFAULTS = dict(
    _COMMON,
    embed_dims=768,
    num_layers=12,
    mlp_ratio=4,
    patch_bias=False,
    final_norm=False,
    norm_cfg=dict(type='LN'),
)


def read_openmmlab(path: Path, config: Cfg | None) -> Source:
    tensors, meta = read_weights(path)
    has_prefix = any(key.startswith('backbone.') for key in tensors)
    prefix = 'backbone.' if has_prefix else ''
    keys = [key[len(prefix) :] for key in tensors if key.startswith(prefix)]
    recorded = recorded_config(meta)
    config = recorded if config is None else config
    with malformed_config(_ADVICE):
        cfg = config.get('model', {}).get('backbone')
        backbone = _backbone(cfg, keys)
        mode = cfg.get('interpolate_mode', 'bicubic')
        if mode not in ('bicubic', 'bilinear'):
            raise unsupported(f'interpolate_mode={mode!r}')

    unused = _unused_pattern(backbone)
    state, others = rename_weights(tensors, prefix, _RULES, unused)
    # mmseg saves a class token and its position even if they are unused.
    if f'{prefix}cls_token' in others:
        state['pos_embed'] = state['pos_embed'][:, 1:]
    # If the config leaves out patch_bias, the weights decide it.
    if 'patch_bias' not in cfg and 'patch_embed.projection.bias' in state:
        backbone['patch_bias'] = True
    positioned = [key for key in ('cls_token', 'dist_token') if key in state]
    if grid := _saved_grid(state, backbone, len(positioned), bool(recorded)):
        backbone['img_size'] = tuple(x * backbone['patch_size'] for x in grid)
    unbiased = [] if cfg.get('qkv_bias', True) else ['in_proj_bias']
    state = complete_state(state, backbone, positioned, unbiased)
    source = Source(backbone, state, others, interpolation=mode)
    with malformed_config(_ADVICE):
        return _with_preprocessing(source, config)


def _backbone(cfg: Cfg | None, keys: list[str]) -> dict[str, Any]:
    if any(key.endswith('.dictionary') for key in keys):
        raise ValueError(
            'It holds Dic-Attn already. Train from it with load_from, or '
            'convert the model with self-attention that it came from.'
        )
    kind = type_name(cfg) if cfg else None
    if kind == 'DeiT3':
        raise ValueError(
            "mmpretrain's DeiT3 is not supported, as its blocks use their "
            "first norm twice. Convert one of timm's deit3 models."
        )
    if kind not in (None, *_BACKBONES):
        raise unsupported(f'The backbone {kind}')
    if any(key.endswith(_TIMM_OR_TRANSFORMERS) for key in keys):
        raise ValueError(
            'Its weights are named as in timm or transformers. Give the '
            "model's name, or a folder with this file and its config.json."
        )
    if 'pos_embed' not in keys:
        raise unsupported(
            f'A backbone with {abbreviate(keys, 1)} but no pos_embed'
        )
    if not cfg:
        raise ValueError(
            'No config of its backbone was found, and weights alone do not '
            f'tell the number of heads or the grid of positions. {_ADVICE}'
        )
    if kind == 'DicAttnViT':
        return _from_dic_attn_vit(cfg)
    # Both libraries use this class name, and a config may omit its scope.
    if 'layers.0.attn.qkv.weight' in keys:
        return _from_mmpretrain(cfg)
    defaults = dict(_MMSEG_DEFAULTS, num_heads=12, qkv_bias=True)
    return _from_arguments(_arguments(cfg, defaults))


def _unused_pattern(backbone: Cfg) -> str:
    """Match unused weights. ln2 is mmpretrain's norm after pooling."""
    names = ['head', 'ln2', 'mask_token']
    names += [] if backbone['final_norm'] else ['ln1']
    names += [] if backbone['with_cls_token'] else ['cls_token']
    return rf'({"|".join(names)})(\.|$)'


def _saved_grid(
    state: Tensors, backbone: Cfg, tokens: int, has_config: bool
) -> list[int] | None:
    """Return the saved positions' grid, or None to use the config's."""
    if 'pos_grid' in state:
        return state['pos_grid'].long().tolist()
    if has_config:
        return None
    # mmseg and mmpretrain assume that pretrained weights have a square grid.
    count = math.prod(state['pos_embed'].shape[:-1]) - tokens
    side = math.isqrt(max(count, 1))
    stated = math.prod(backbone['img_size']) // backbone['patch_size'] ** 2
    return [side, side] if side**2 == count != stated else None


def _from_dic_attn_vit(cfg: Cfg) -> dict[str, Any]:
    defaults = dict(
        attn_cfg=dict(type='DicAttn'),
        stem='patch',
        num_register_tokens=0,
        layer_scale_init_value=0,
    )
    args = _arguments(cfg, _MMSEG_DEFAULTS | defaults)
    mixers, stem = args.pop('attn_cfg'), args.pop('stem')
    mixers = mixers if isinstance(mixers, list | tuple) else [mixers]
    kinds = [type_name(mixer) if mixer else None for mixer in mixers]
    reject({f'the token mixer {x}': x != 'SelfAttention' for x in kinds})
    attention = dict(num_heads=None, qkv_bias=True)
    first, *rest = (_arguments(mixer, attention) for mixer in mixers)
    reject({'unlike blocks': any(other != first for other in rest)})
    args.update(first, registers=args.pop('num_register_tokens'))
    backbone = _from_arguments(args)
    return backbone if stem == 'patch' else dict(backbone, stem=stem)


def _from_mmpretrain(cfg: Cfg) -> dict[str, Any]:
    defaults = dict(
        arch='base',
        qkv_bias=True,
        final_norm=True,
        norm_cfg=dict(type='LN', eps=1e-6),
        layer_scale_init_value=0,
        patch_cfg={},
        layer_cfgs={},
    )
    args = _arguments(cfg, _COMMON | defaults)
    arch, layers = _arch(args.pop('arch')), args.pop('layer_cfgs')
    for layer in [layers] if isinstance(layers, Mapping) else layers:
        _arguments(layer, {})
    patch = size_pair('patch_size', args['patch_size'])[0]
    stem = dict(stride=patch, kernel_size=patch, bias=True)
    stem = _arguments(args.pop('patch_cfg'), stem)
    sizes = {size_pair(key, stem[key]) for key in ('stride', 'kernel_size')}
    reject({'overlapping or spaced patches': sizes != {(patch, patch)}})
    sides = size_pair('img_size', args['img_size'])
    args.update(
        {key: arch[key] for key in ('embed_dims', 'num_layers', 'num_heads')},
        # mmpretrain has a position for a partial patch too.
        img_size=[x + -x % patch for x in sides],
        mlp_dims=arch['feedforward_channels'],
        patch_bias=stem['bias'],
        registers=int(type_name(cfg) == 'DistilledVisionTransformer'),
    )
    del args['qkv_bias']  # Its output projection has a bias regardless.
    return _from_arguments(args)


def _arch(arch: str | Cfg) -> Cfg:
    if not isinstance(arch, str):
        return arch
    from mmpretrain.models import VisionTransformer  # It is slow to import.

    if arch.lower() not in VisionTransformer.arch_zoo:
        raise unsupported(f'arch={arch!r}')
    return VisionTransformer.arch_zoo[arch.lower()]


def _arguments(cfg: Cfg, defaults: Cfg) -> dict[str, Any]:
    """Fill in the defaults, and reject any option that is not understood."""
    extra = [key for key in cfg if key not in defaults and key not in _IGNORED]
    reject({f'{k}={cfg[k]!r}': cfg[k] not in _FIXED.get(k, []) for k in extra})
    return {key: cfg.get(key, default) for key, default in defaults.items()}


def _from_arguments(args: dict[str, Any]) -> dict[str, Any]:
    if 'mlp_ratio' in args:
        args['mlp_dims'] = int(args.pop('mlp_ratio') * args['embed_dims'])
    norm = dict(args.pop('norm_cfg'))
    eps = norm.pop('eps', 1e-5)
    norm.pop('requires_grad', None)
    plain = type_name(norm) in ('LN', 'LayerNorm') and len(norm) == 1
    reject({f'norm_cfg={norm}': not plain})
    scaled = args.pop('layer_scale_init_value', 0) > 0
    return backbone_config(**args, eps=eps, layer_scale=scaled)


def _with_preprocessing(source: Source, config: Cfg) -> Source:
    """Add the mean and deviation, and make a model of BGR images take RGB."""
    step = (
        config['model'].get('data_preprocessor')
        or config.get('data_preprocessor')
        or config.get('img_norm_cfg')  # The name before mmengine.
        or {}
    )
    channels = source.backbone['in_channels']
    mean, std = per_channel(step.get('mean'), step.get('std'), channels)
    if channels != 3 or not step or not _trained_on_bgr(step, config):
        return replace(source, mean=mean, std=std)
    first = next(
        key
        for key, weight in source.state.items()
        if key.startswith('patch_embed.') and weight.ndim == 4
    )
    return replace(
        source,
        state={**source.state, first: source.state[first].flip(1)},
        mean=mean and mean[::-1],
        std=std and std[::-1],
    )


def _trained_on_bgr(step: Cfg, config: Cfg) -> bool:
    swaps = any(step.get(x) for x in ('bgr_to_rgb', 'rgb_to_bgr', 'to_rgb'))
    loaders = 'train_dataloader', 'test_dataloader', 'data'
    data = repr(next(filter(None, map(config.get, loaders)), None))
    # Image files are decoded as BGR, and CIFAR's arrays are RGB.
    if 'LoadImageFromFile' in data:
        return swaps == ('ToRGB' in data)
    return swaps and 'CIFAR' in data
