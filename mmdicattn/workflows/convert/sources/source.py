"""A pretrained ViT as the config and the weights of a ``TimmViT``."""

import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import torch
from torch import Tensor

from mmdicattn.io.problems import abbreviate
from mmdicattn.layers.self_attention import count_heads
from mmdicattn.registry import MODELS

Tensors = dict[str, Tensor]

# These weights do not affect the patches' features.
_UNUSED = re.compile(r'(head|head_dist|fc_norm|attn_pool|pooler|ln2)\.|mask_')


@dataclass
class Source:
    """A pretrained ViT, whichever library it was read from.

    Attributes:
        backbone: The config of a ``TimmViT``, with self-attention.
        state: The weights of its timm model.
        others: Every other tensor of the source.
        statistics: The ``mean`` and ``std`` of RGB values from 0 to 255.
        resampling: How the source's library resizes the positions.
    """

    backbone: dict[str, Any]
    state: Tensors
    others: Tensors
    statistics: dict[str, list[float]] = field(default_factory=dict)
    resampling: dict[str, Any] = field(default_factory=dict)

    @property
    def args(self) -> dict[str, Any]:
        return self.backbone['model_args']

    @property
    def grid(self) -> list[int]:
        return [x // self.args['patch_size'] for x in self.args['img_size']]

    def build(self, **options: Any) -> Any:
        """Return the backbone, less any blocks after its ``out_indices``."""
        model = MODELS.build(self.backbone | options).eval()
        keys = model.vit.state_dict()
        model.vit.load_state_dict({key: self.state[key] for key in keys})
        return model

    def resized(self, size: Sequence[int]) -> 'Source':
        """Return a copy whose positions suit images of (height, width)."""
        from timm.layers import resample_abs_pos_embed  # It is slow to import.

        patch, positions = self.args['patch_size'], self.state['pos_embed']
        grid = [max((side + patch // 2) // patch, 1) for side in size]
        prefix = positions.shape[1] - math.prod(self.grid)
        positions = resample_abs_pos_embed(
            positions, grid, self.grid, prefix, **self.resampling
        )
        img_size = tuple(side * patch for side in grid)
        return self._changed(dict(pos_embed=positions), img_size=img_size)

    def with_layer_scale(self) -> 'Source':
        """Add scales of 1, where the fit stores each update's magnitude."""
        ones = {
            f'blocks.{i}.ls{branch}.gamma': torch.ones(self.args['embed_dim'])
            for i in range(self.args['depth'])
            for branch in (1, 2)
        }
        return self._changed(ones | self.state, init_values=1.0)

    def _changed(self, state: Tensors, **args: Any) -> 'Source':
        backbone = dict(self.backbone, model_args=self.args | args)
        return replace(self, backbone=backbone, state=self.state | state)


def reject(features: Mapping[str, object]) -> None:
    """Raise an error that names every feature whose value is true."""
    if found := [name for name, present in features.items() if present]:
        raise ValueError(
            f'A model with {" and ".join(found)} is not supported. Conversion '
            'takes a plain ViT, DeiT or DINOv2 with self-attention.'
        )


def mismatch(problem: str) -> ValueError:
    return ValueError(f'The weights do not match the config: {problem}.')


def statistics(
    mean: Any, std: Any, scale: float = 1
) -> dict[str, list[float]]:
    """Scale a mean and a deviation, each given once or for each channel."""

    def scaled(value: Any) -> list[float]:
        values = value if isinstance(value, Sequence) else [value] * 3
        return [round(float(x) * scale, 6) for x in values]

    if mean is None or std is None:
        return {}
    return dict(mean=scaled(mean), std=scaled(std))


def rename(
    tensors: Tensors, prefix: str, rules: Mapping[str, str]
) -> tuple[Tensors, Tensors]:
    """Return the backbone's tensors under timm's names, and the others."""
    state: Tensors = {}
    others: Tensors = {}
    for name, tensor in tensors.items():
        key = name.removeprefix(prefix)
        for pattern, replacement in rules.items():
            key = re.sub(pattern, replacement, key)
        if name.startswith(prefix) and not _UNUSED.match(key):
            state[key] = tensor
        else:
            others[name] = tensor
    return state, others


def describe(
    state: Tensors,
    grid: Sequence[int],
    patch: int,
    num_heads: int | None,
    final_norm: bool,
) -> dict[str, Any]:
    """Return timm's arguments for renamed weights, whose shapes tell most.

    Registers and the distillation token become timm's ``reg_token``, in place.
    """
    if 'pos_embed' not in state or 'blocks.0.mlp.fc1.weight' not in state:
        raise mismatch('they lack the positions or the first MLP')
    positions, has_class = state['pos_embed'], 'cls_token' in state
    prefix = has_class + ('dist_token' in state)
    if (count := positions.shape[1] - prefix) != math.prod(grid):
        raise mismatch(
            f'they have {count} positions for its grid of {grid[0]} x '
            f'{grid[1]} patches'
        )
    if 'register_tokens' in state:  # These have no positions.
        state['reg_token'] = tokens = state.pop('register_tokens')
        parts = positions[:, :prefix], tokens * 0, positions[:, prefix:]
        state['pos_embed'] = torch.cat(parts, 1)
    elif 'dist_token' in state:
        state['reg_token'] = state.pop('dist_token')
    hidden, width = state['blocks.0.mlp.fc1.weight'].shape
    return dict(
        img_size=tuple(side * patch for side in grid),
        patch_size=patch,
        in_chans=state[stem_key(state)].shape[1],
        embed_dim=width,
        depth=sum(key.endswith('.norm1.weight') for key in state),
        num_heads=count_heads(width, num_heads),
        # timm rounds the product down.
        mlp_ratio=(hidden + 0.5 * bool(hidden % width)) / width,
        init_values=1.0 if 'blocks.0.ls1.gamma' in state else None,
        class_token=has_class,
        reg_tokens=state['pos_embed'].shape[1] - count - has_class,
        final_norm=final_norm,
        global_pool='',
    )


def stem_key(state: Tensors) -> str:
    """Name the weight of the first convolution."""
    return min(key for key, weight in state.items() if weight.ndim == 4)


def checked_source(
    state: Tensors,
    others: Tensors,
    model_args: Mapping[str, Any],
    model_name: str = 'vit_base_patch16_224',
    **options: Any,
) -> Source:
    """Check that the weights are exactly those of the model."""
    backbone = dict(
        type='mmdicattn.TimmViT',
        model_name=model_name,
        model_args=dict(model_args),
        pretrained=False,
        in_channels=model_args['in_chans'],
        mean=None,  # The data preprocessor gets the source's.
        std=None,
        out_indices=-1,
        **options,
    )
    with torch.device('meta'):
        expected = MODELS.build(backbone).vit.state_dict()
    # A kind of layer that has no bias anywhere gets zeros.
    for kind in r'embed\.proj(\.1)?', 'qkv', r'attn\.proj', 'fc1', 'fc2':
        keys = [key for key in expected if re.search(rf'{kind}\.bias$', key)]
        if state.keys().isdisjoint(keys):
            state = state | {k: torch.zeros(expected[k].shape) for k in keys}
    if unknown := [key for key in state if key not in expected]:
        raise mismatch(f'its ViT has no place for {abbreviate(unknown, 1)}')
    if missing := [key for key in expected if key not in state]:
        raise mismatch(f'they lack {abbreviate(missing, 1)}')
    for key, own in expected.items():
        saved = state[key]
        if saved.shape != own.shape:
            shapes = f'{tuple(saved.shape)}, not {tuple(own.shape)}'
            raise mismatch(f'{key} has the shape {shapes}')
        is_float = saved.is_floating_point() and saved.element_size() > 1
        reject({f'{key} quantised': own.is_floating_point() and not is_float})
        if not saved.isfinite().all():
            raise ValueError(f'{key} holds NaN or infinity.')
    state = {key: state[key].to(own.dtype) for key, own in expected.items()}
    return Source(backbone, state, others)
