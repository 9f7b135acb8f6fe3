"""Models saved by transformers, which are read without importing it."""

from collections.abc import Mapping
from typing import Any

import torch

from .files import Folder
from .source import (
    Source,
    Tensors,
    backbone_config,
    complete_state,
    malformed_config,
    per_channel,
    reject,
    rename_weights,
    require_weights,
    unsupported,
)

# A config.json may leave out whatever has its default value.
_VIT: dict[str, Any] = dict(
    image_size=224,
    patch_size=16,
    num_channels=3,
    hidden_size=768,
    num_hidden_layers=12,
    num_attention_heads=12,
    intermediate_size=3072,
    hidden_act='gelu',
    layer_norm_eps=1e-12,
    qkv_bias=True,
)
_DINO = dict(_VIT, layer_norm_eps=1e-6, mlp_ratio=4)
_DEFAULTS = dict(
    vit=_VIT,
    deit=_VIT,
    dinov2=dict(_DINO, patch_size=14),
    dinov2_with_registers=dict(_DINO, num_register_tokens=4),
)

# These cover the names both before and since transformers 5.
_RULES = {
    r'^embeddings\.': '',
    r'^patch_embeddings\.': 'patch_embed.',
    r'^position_embeddings$': 'pos_embed',
    r'^distillation_token$': 'dist_token',
    r'^layernorm\.': 'ln1.',
    r'^encoder\.layer\.': 'layers.',
    r'\.(layernorm_before|norm1)\.': '.ln1.',
    r'\.(layernorm_after|norm2)\.': '.ln2.',
    r'\.attention\.(?:attention\.)?([qkv])(?:uery|ey|alue|_proj)\.': r'.\1.',
    r'\.attention\.(output\.dense|o_proj)\.': '.attn.attn.out_proj.',
    r'\.(intermediate\.dense|mlp\.fc1)\.': '.ffn.layers.0.0.',
    r'\.(output\.dense|mlp\.fc2)\.': '.ffn.layers.1.',
    r'\.layer_scale([12])\.lambda1$': r'.gamma\1.weight',
}
# The mean and deviation that transformers' processors default to.
_HALVES = [0.5] * 3, [0.5] * 3
_CLIP = (
    [0.48145466, 0.4578275, 0.40821073],
    [0.26862954, 0.26130258, 0.27577711],
)
# DINOv2 was trained with these.
_IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
_UNUSED = r'pooler\.|embeddings\.mask_token$'


def read_transformers(folder: Folder, config: Mapping[str, Any]) -> Source:
    kind = str(config['model_type'])
    if kind not in _DEFAULTS:
        raise unsupported(f'The architecture {kind!r}')
    config = {**_DEFAULTS[kind], **config}
    with malformed_config():
        backbone = _backbone(kind, config)
    processor = _read_processor(folder)
    with malformed_config():
        mean, std = _mean_and_std(kind, processor, config['num_channels'])
    tensors = folder.read_tensors()
    has_head = any(key.startswith(f'{kind}.') for key in tensors)
    prefix = f'{kind}.' if has_head else ''
    state, others = rename_weights(tensors, prefix, _RULES, _UNUSED)
    _join_qkv(state)
    tokens = ['cls_token', 'dist_token'] if kind == 'deit' else ['cls_token']
    unbiased = [] if config['qkv_bias'] else ['in_proj_bias']
    state = complete_state(state, backbone, tokens, unbiased)
    antialias = kind == 'dinov2_with_registers'
    return Source(backbone, state, others, mean, std, antialias)


def _backbone(kind: str, config: Mapping[str, Any]) -> dict[str, Any]:
    act, width = config['hidden_act'], config['hidden_size']
    heads, is_dino = config['num_attention_heads'], kind.startswith('dinov2')
    head_dim = config.get('head_dim')
    reject(
        {
            'a SwiGLU MLP': config.get('use_swiglu_ffn'),
            f'the activation {act!r}': act not in ('gelu', 'gelu_python'),
            f'head_dim={head_dim}': head_dim and head_dim * heads != width,
            'pruned heads': config.get('pruned_heads'),
            'quantised weights': config.get('quantization_config'),
        }
    )
    mlp_dims = config['intermediate_size']
    if is_dino:
        mlp_dims = int(width * config['mlp_ratio'])
    registers = int(kind == 'deit')  # The distillation token becomes one.
    if kind == 'dinov2_with_registers':
        registers = config['num_register_tokens']
    return backbone_config(
        img_size=config['image_size'],
        patch_size=config['patch_size'],
        in_channels=config['num_channels'],
        embed_dims=width,
        num_layers=config['num_hidden_layers'],
        num_heads=heads,
        mlp_dims=mlp_dims,
        eps=config['layer_norm_eps'],
        registers=registers,
        layer_scale=is_dino,
    )


def _join_qkv(state: Tensors) -> None:
    for key in [key for key in state if '.q.' in key]:
        parts = [key.replace('.q.', f'.{letter}.') for letter in 'qkv']
        require_weights(state, parts)
        joined = key.replace('.q.', '.attn.attn.in_proj_')
        state[joined] = torch.cat([state.pop(part) for part in parts])


def _read_processor(folder: Folder) -> Mapping[str, Any]:
    """As in transformers, the newer file comes first."""
    newer, older = 'processor_config.json', 'preprocessor_config.json'
    if folder.find(newer) and (
        own := folder.read_json(newer).get('image_processor')
    ):
        return own
    return folder.read_json(older) if folder.find_optional(older) else {}


def _mean_and_std(
    kind: str, processor: Mapping[str, Any], channels: int
) -> tuple[list[float] | None, list[float] | None]:
    """Fold the processor's rescaling into its mean and deviation."""
    usual = _HALVES
    if kind.startswith('dinov2'):
        usual = _CLIP if processor else _IMAGENET
    mean, std = processor.get('image_mean'), processor.get('image_std')
    mean = usual[0][:channels] if mean is None else mean
    std = usual[1][:channels] if std is None else std
    if not processor.get('do_normalize', True):
        mean, std = [0], [1]
    scale = 1.0
    if processor.get('do_rescale', True):
        scale = 1 / processor.get('rescale_factor', 1 / 255)
    return per_channel(mean, std, channels, scale)
