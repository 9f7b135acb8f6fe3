"""Checkpoints of mmseg, mmpretrain and this package.

Their configs are read as data: the source model is never built.
"""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdicattn.checkpoint.config import recorded_config
from mmdicattn.inference.configs import type_name
from mmdicattn.io.problems import abbreviate

from .files import read_weights
from .source import (
    Source,
    Tensors,
    checked_source,
    describe,
    mismatch,
    reject,
    rename,
    statistics,
    stem_key,
)

Cfg = Mapping[str, Any]

_BACKBONES = 'VisionTransformer', 'DistilledVisionTransformer', 'DicAttnViT'
_RULES = {
    r'^patch_embed\.projection': 'patch_embed.proj',
    r'^layers': 'blocks',
    r'^ln1': 'norm',
    r'\.ln(\d)': r'.norm\1',
    r'attn\.in_proj_': 'qkv.',
    r'attn\.out_proj': 'proj',
    r'ffn\.layers\.0\.0': 'mlp.fc1',
    r'ffn\.layers\.1': 'mlp.fc2',
    r'(?:attn\.|ffn\.)?gamma(\d)\.weight': r'ls\1.gamma',
}
_CONV_STEM = {r'embed\.proj': 'embed.proj.1', r'embed\.convs': 'embed.proj.0'}
# These options are read below, or show in the weights, or do not matter.
_KNOWN = {
    *('type', '_scope_', 'init_cfg', 'pretrained', 'with_cp', 'norm_eval'),
    *('drop_rate', 'attn_drop_rate', 'drop_path_rate', 'interpolate_mode'),
    *('out_indices', 'out_origin', 'out_type', 'output_cls_token', 'arch'),
    *('frozen_stages', 'frozen_exclude', 'img_size', 'patch_size', 'stem'),
    *('in_channels', 'embed_dims', 'num_layers', 'num_heads', 'mlp_ratio'),
    *('qkv_bias', 'patch_bias', 'with_cls_token', 'final_norm', 'norm_cfg'),
    *('layer_scale_init_value', 'num_register_tokens', 'attn_cfg'),
    *('pos_init', 'patch_cfg', 'layer_cfgs', 'bias'),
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


def read_openmmlab(path: Path, config: Cfg | None) -> Source:
    from timm.layers import to_2tuple  # It is slow to import.

    tensors, meta = read_weights(path)
    recorded = recorded_config(meta)
    config = recorded if config is None else config
    cfg = config.get('model', {}).get('backbone') or {}
    has_prefix = any(key.startswith('backbone.') for key in tensors)
    prefix = 'backbone.' if has_prefix else ''
    _check_kind(cfg, [k.removeprefix(prefix) for k in tensors])
    # Both libraries use one class name, and a config may omit its scope.
    is_mmpretrain = f'{prefix}layers.0.attn.qkv.weight' in tensors
    arch = _arch(cfg, is_mmpretrain)
    patch = to_2tuple(cfg.get('patch_size', 16))[0]
    norm = cfg.get('norm_cfg', dict(type='LN'))
    _check_options(cfg, norm, patch)

    stem = cfg.get('stem', 'patch')
    rules = _RULES | (_CONV_STEM if stem == 'conv' else {})
    state, others = rename(tensors, prefix, rules)
    # mmseg saves a class token and its position even if they are unused.
    if not cfg.get('with_cls_token', True) and 'cls_token' in state:
        others['cls_token'] = state.pop('cls_token')
        state['pos_embed'] = state['pos_embed'][:, 1:]
    final_norm = cfg.get('final_norm', is_mmpretrain)
    for key in {'norm.weight', 'norm.bias'} & state.keys():
        if not final_norm:
            others[key] = state.pop(key)
    # mmpretrain has a position for a partial patch too.
    extra = patch - 1 if is_mmpretrain else 0
    grid = [(x + extra) // patch for x in to_2tuple(cfg.get('img_size', 224))]
    grid = _saved_grid(state, grid, bool(recorded))
    args = describe(state, grid, patch, arch['num_heads'], final_norm)
    for key, own in ('embed_dims', 'embed_dim'), ('num_layers', 'depth'):
        if arch.get(key, args[own]) != args[own]:
            raise mismatch(f'their {key} is {args[own]}, not {arch[key]}')

    eps = 1e-6 if is_mmpretrain and 'norm_cfg' not in cfg else 1e-5
    eps = float(norm.get('eps', eps))
    source = checked_source(state, others, args, norm_eps=eps, stem=stem)
    mode = cfg.get('interpolate_mode', 'bicubic')
    source.resampling.update(interpolation=mode, antialias=False)
    _add_preprocessing(source, config)
    return source


def _check_kind(cfg: Cfg, keys: list[str]) -> None:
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
    reject({f'the backbone {kind}': kind not in (None, *_BACKBONES)})
    foreign = 'blocks.0.attn.qkv.weight', 'embeddings.cls_token'
    if any(key.endswith(foreign) for key in keys):
        raise ValueError(
            'Its weights are named as in timm or transformers. Give the '
            "model's name, or a folder with this file and its config.json."
        )
    reject(
        {f'{abbreviate(keys, 1)} but no pos_embed': 'pos_embed' not in keys}
    )
    if not cfg:
        raise ValueError(
            'No config of its backbone was found, and weights alone do not '
            'tell the number of heads or the grid of positions. Give the '
            'config that it was trained with as --source-config.'
        )


def _arch(cfg: Cfg, is_mmpretrain: bool) -> Cfg:
    """Return ``num_heads``, with the depth and width if they are stated."""
    if type_name(cfg) == 'DicAttnViT':
        mixers = _listed(cfg.get('attn_cfg', dict(type='DicAttn')))
        kinds = [type_name(mixer) if mixer else None for mixer in mixers]
        reject({f'the token mixer {x}': x != 'SelfAttention' for x in kinds})
        heads = {x.get('num_heads', cfg.get('num_heads')) for x in mixers}
        reject({'unlike blocks': len(heads) > 1})
        return {**cfg, 'num_heads': heads.pop()}
    if not is_mmpretrain:
        return {'num_heads': 12, **cfg}
    if not isinstance(arch := cfg.get('arch', 'base'), str):
        return arch
    from mmpretrain.models import VisionTransformer  # It is slow to import.

    return VisionTransformer.arch_zoo[arch.lower()]


def _check_options(cfg: Cfg, norm: Cfg, patch: int) -> None:
    """Reject any option that is not understood."""
    sizes = [patch, (patch, patch), [patch, patch]]
    fixed = dict(_FIXED, stride=sizes, kernel_size=sizes)
    nested = 'attn_cfg', 'patch_cfg', 'layer_cfgs'
    for part in cfg, *(x for key in nested for x in _listed(cfg.get(key, []))):
        extra = {k: v for k, v in part.items() if k not in _KNOWN}
        reject(
            {f'{k}={v!r}': v not in fixed.get(k, []) for k, v in extra.items()}
        )
    reject({f'norm_cfg={norm}': type_name(norm) not in ('LN', 'LayerNorm')})


def _listed(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _saved_grid(state: Tensors, stated: list[int], is_sure: bool) -> list[int]:
    if 'pos_grid' in state:
        return state.pop('pos_grid').long().tolist()
    # mmseg and mmpretrain assume that pretrained weights have a square grid.
    tokens = len({'cls_token', 'dist_token'} & state.keys())
    count = state['pos_embed'].shape[1] - tokens
    side = math.isqrt(max(count, 1))
    is_square = not is_sure and side**2 == count != math.prod(stated)
    return [side, side] if is_square else stated


def _add_preprocessing(source: Source, config: Cfg) -> None:
    """Add the mean and deviation, and make a model of BGR images take RGB."""
    step = (
        config['model'].get('data_preprocessor')
        or config.get('data_preprocessor')
        or config.get('img_norm_cfg')  # The name before mmengine.
        or {}
    )
    source.statistics = statistics(step.get('mean'), step.get('std'))
    if source.args['in_chans'] == 3 and step and _trained_on_bgr(step, config):
        first = stem_key(source.state)
        source.state[first] = source.state[first].flip(1)
        for values in source.statistics.values():
            values.reverse()


def _trained_on_bgr(step: Cfg, config: Cfg) -> bool:
    swaps = any(step.get(x) for x in ('bgr_to_rgb', 'rgb_to_bgr', 'to_rgb'))
    loaders = 'train_dataloader', 'test_dataloader', 'data'
    data = repr(next(filter(None, map(config.get, loaders)), None))
    # Image files are decoded as BGR, and CIFAR's arrays are RGB.
    if 'LoadImageFromFile' in data:
        return swaps == ('ToRGB' in data)
    return swaps and 'CIFAR' in data
