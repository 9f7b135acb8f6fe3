"""Models saved by transformers, which are read without importing it."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch

from .files import Folder, read_json
from .source import (
    Source,
    checked_source,
    describe,
    reject,
    rename,
    statistics,
)

_KINDS = 'vit', 'deit', 'dinov2', 'dinov2_with_registers'
# These cover the names both before and since transformers 5.
_RULES = {
    r'^embeddings\.': '',
    r'^patch_embeddings\.projection': 'patch_embed.proj',
    r'^position_embeddings': 'pos_embed',
    r'^distillation_token': 'dist_token',
    r'^(encoder\.layer|layers)\.': 'blocks.',
    r'^layernorm': 'norm',
    r'layernorm_before': 'norm1',
    r'layernorm_after': 'norm2',
    r'(?:attention\.)+([qkv])(?:uery|ey|alue|_proj)': r'attn.\1',
    r'attention\.(output\.dense|o_proj)': 'attn.proj',
    r'intermediate\.dense': 'mlp.fc1',
    r'output\.dense': 'mlp.fc2',
    r'layer_scale(\d)\.lambda1': r'ls\1.gamma',
}


def read_transformers(folder: Folder, config: Mapping[str, Any]) -> Source:
    """A config.json may leave out whatever has its default value."""
    from timm.layers import to_2tuple  # It is slow to import.

    kind, act = config['model_type'], config.get('hidden_act', 'gelu')
    reject({f'the architecture {kind!r}': kind not in _KINDS})
    patch = config.get('patch_size', 14 if kind == 'dinov2' else 16)
    rows, columns = to_2tuple(patch)
    reject(
        {
            'a SwiGLU MLP': config.get('use_swiglu_ffn'),
            f'the activation {act!r}': act not in ('gelu', 'gelu_python'),
            f'patches of {rows} x {columns}': rows != columns,
            'pruned heads': config.get('pruned_heads'),
            'quantised weights': config.get('quantization_config'),
        }
    )
    tensors, is_dino = folder.read_tensors(), kind.startswith('dinov2')
    has_head = any(key.startswith(f'{kind}.') for key in tensors)
    state, others = rename(tensors, f'{kind}.' if has_head else '', _RULES)
    for key in [key for key in state if '.q.' in key]:
        parts = [state.pop(key.replace('.q.', f'.{x}.')) for x in 'qkv']
        state[key.replace('.q.', '.qkv.')] = torch.cat(parts)
    grid = [x // rows for x in to_2tuple(config.get('image_size', 224))]
    heads = config.get('num_attention_heads', 12)
    args = describe(state, grid, rows, heads, final_norm=True)
    eps = config.get('layer_norm_eps', 1e-6 if is_dino else 1e-12)
    return replace(
        checked_source(state, others, args, norm_eps=float(eps)),
        statistics=_statistics(folder, is_dino),
        resampling=dict(antialias=kind == 'dinov2_with_registers'),
    )


def _statistics(folder: Folder, is_dino: bool) -> dict[str, list[float]]:
    """Fold the processor's rescaling into its mean and deviation."""
    from timm import data

    path = folder.find('processor_config.json', 'preprocessor_config.json')
    saved = read_json(path) if path else {}
    saved = saved.get('image_processor', saved)
    mean = saved.get(
        'image_mean', data.IMAGENET_DEFAULT_MEAN if is_dino else 0.5
    )
    std = saved.get('image_std', data.IMAGENET_DEFAULT_STD if is_dino else 0.5)
    if not saved.get('do_normalize', True):
        mean, std = 0, 1
    if not saved.get('do_rescale', True):
        return statistics(mean, std)
    return statistics(mean, std, 1 / saved.get('rescale_factor', 1 / 255))
