"""A pretrained ViT as the config and the weights of a ``DicAttnViT``.

Every reader builds its ``Source`` from these parts: ``backbone_config``, then
``rename_weights``, then ``complete_state``.
"""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdicattn.io.problems import abbreviate
from mmdicattn.layers.self_attention import count_heads
from mmdicattn.models import DicAttnViT
from mmdicattn.models.positions import patch_grid
from mmdicattn.validation import check_counts

Tensors = dict[str, Tensor]


@dataclass
class Source:
    """A pretrained ViT, whichever library it was read from.

    Attributes:
        backbone: The architecture, as a config with self-attention.
        state: The weights of that backbone, in fp32.
        others: Every other tensor of the source, under its own name.
        mean: The mean of RGB values from 0 to 255, if the source gives it.
        std: Their standard deviation, if the source gives it.
        antialias: Whether the source's library antialiases when it resizes
            the position embedding.
        interpolation: The mode with which that library resizes it.
    """

    backbone: dict[str, Any]
    state: Tensors
    others: Tensors
    mean: list[float] | None = None
    std: list[float] | None = None
    antialias: bool = False
    interpolation: str = 'bicubic'

    def resized(self, img_size: tuple[int, int]) -> 'Source':
        """Return a copy whose positions suit images of (height, width)."""
        H, W = self.state['pos_grid'].tolist()
        grid = patch_grid(img_size, self.backbone['patch_size'])
        positions = self.state['pos_embed']
        if grid != (H, W):
            # Unless channels are last, torch antialiases one column wrongly.
            patches = positions[:, -H * W :].reshape(1, H, W, -1)
            patches = F.interpolate(
                patches.permute(0, 3, 1, 2),
                grid,
                mode=self.interpolation,
                align_corners=False,
                antialias=self.antialias,
            )
            positions = torch.cat(
                [positions[:, : -H * W], patches.flatten(2).mT], dim=1
            )
        changed = dict(pos_embed=positions, pos_grid=torch.tensor(grid))
        return replace(
            self,
            backbone={**self.backbone, 'img_size': tuple(img_size)},
            state={**self.state, **changed},
        )


def per_channel(
    mean: Any, std: Any, channels: int, scale: float = 1
) -> tuple[list[float] | None, list[float] | None]:
    """Scale a mean and a deviation, each given once or for each channel."""

    def scaled(value: Any) -> list[float]:
        values = value if isinstance(value, list | tuple) else [value]
        values = [round(float(x) * scale, 6) for x in values]
        return values * channels if len(values) == 1 else values

    if mean is None or std is None:
        return None, None
    return scaled(mean), scaled(std)


def unsupported(what: str) -> ValueError:
    return ValueError(
        f'{what} is not supported. Conversion takes a plain ViT, DeiT or '
        'DINOv2 with self-attention.'
    )


def reject(features: Mapping[str, object]) -> None:
    """Raise an error that names every feature whose value is true."""
    if found := [name for name, present in features.items() if present]:
        raise unsupported(f'A model with {" and ".join(found)}')


@contextmanager
def malformed_config(advice: str = '') -> Iterator[None]:
    """Report a missing or mistyped value as an error in the config."""
    try:
        yield
    except (LookupError, TypeError, AttributeError, AssertionError) as error:
        raise ValueError(
            f'The config cannot be understood ({error!r}). {advice}'.strip()
        ) from error


def size_pair(name: str, size: Any) -> tuple[int, int]:
    sides = list(size) if isinstance(size, list | tuple) else [size]
    if len(sides) not in (1, 2):
        raise ValueError(f'{name} must be one or two sizes, got {size!r}.')
    for side in sides:
        check_counts(**{name: side})
    return sides[0], sides[-1]


def backbone_config(
    *,
    img_size: Any,
    patch_size: Any,
    embed_dims: int,
    num_layers: int,
    num_heads: int | None,
    mlp_dims: int,
    eps: float,
    in_channels: int = 3,
    qkv_bias: bool = True,
    patch_bias: bool = True,
    with_cls_token: bool = True,
    final_norm: bool = True,
    registers: int = 0,
    layer_scale: bool = False,
) -> dict[str, Any]:
    """Return the backbone's config, in plain data."""
    patch, patch_width = size_pair('patch_size', patch_size)
    reject({f'patches of {patch} x {patch_width}': patch != patch_width})
    check_counts(
        embed_dims=embed_dims,
        num_layers=num_layers,
        mlp_dims=mlp_dims,
        in_channels=in_channels,
    )
    attn_cfg = dict(
        type='mmdicattn.SelfAttention',
        num_heads=count_heads(embed_dims, num_heads),
    )
    if not qkv_bias:
        attn_cfg.update(qkv_bias=False)
    backbone = dict(
        type='mmdicattn.DicAttnViT',
        img_size=tuple(x - x % patch for x in size_pair('img_size', img_size)),
        patch_size=patch,
        in_channels=in_channels,
        embed_dims=embed_dims,
        num_layers=num_layers,
        mlp_ratio=_mlp_ratio(mlp_dims, embed_dims),
        attn_cfg=attn_cfg,
        patch_bias=bool(patch_bias),
        with_cls_token=bool(with_cls_token),
        final_norm=bool(final_norm),
        norm_cfg=dict(type='LN', eps=float(eps)),
    )
    if registers:
        backbone.update(num_register_tokens=int(registers))
    if layer_scale:
        backbone.update(layer_scale_init_value=1.0)
    return backbone


def _mlp_ratio(mlp_dims: int, embed_dims: int) -> float:
    """Return a ratio for which ``int(ratio * embed_dims) == mlp_dims``."""
    if mlp_dims % embed_dims == 0:
        return mlp_dims // embed_dims
    ratio = mlp_dims / embed_dims
    exact = int(ratio * embed_dims) == mlp_dims
    return ratio if exact else math.nextafter(ratio, math.inf)


def rename_weights(
    tensors: Tensors, prefix: str, rules: Mapping[str, str], unused: str
) -> tuple[Tensors, Tensors]:
    """Split into the backbone's tensors, under our names, and the others.

    Args:
        tensors: All that the source holds.
        prefix: What the names in its backbone start with.
        rules: Patterns and their replacements, applied in turn.
        unused: Matches backbone weights that do not affect patch features.
    """
    state: Tensors = {}
    others: Tensors = {}
    for name, tensor in tensors.items():
        key = name.removeprefix(prefix)
        if not name.startswith(prefix) or re.match(unused, key):
            others[name] = tensor
            continue
        for pattern, replacement in rules.items():
            key = re.sub(pattern, replacement, key)
        if key in state:
            raise ValueError(f'The weights hold {name} under two names.')
        state[key] = tensor
    return state, others


def complete_state(
    state: Tensors,
    backbone: Mapping[str, Any],
    positioned: Sequence[str],
    unbiased: Sequence[str] = (),
) -> Tensors:
    """Return exactly the backbone's state, or raise at a mismatch.

    Args:
        state: The renamed tensors.
        backbone: The backbone's config.
        positioned: The tokens whose positions precede the grid's, in order.
        unbiased: The suffixes of biases that the source lacks. They become 0.
    """
    with torch.device('meta'):
        model = DicAttnViT(**{k: backbone[k] for k in backbone if k != 'type'})
    expected = model.state_dict()
    state = {**state, 'pos_grid': torch.tensor(model._grid)}
    for key, tensor in state.items():
        if key in expected and expected[key].is_floating_point():
            state[key] = _as_float32(key, tensor)
    _fold_positions(state, positioned, model._grid)
    if unknown := [key for key in state if key not in expected]:
        raise _mismatch(f'its ViT has no place for {abbreviate(unknown, 1)}')
    for key in expected:
        if key.endswith(tuple(unbiased)):
            state.setdefault(key, torch.zeros(expected[key].shape))
    require_weights(state, expected)
    for key in expected:
        if state[key].shape != expected[key].shape:
            raise _mismatch(
                f'{key} has the shape {tuple(state[key].shape)}, not '
                f'{tuple(expected[key].shape)}'
            )
    return {key: state[key] for key in expected}


def require_weights(state: Tensors, keys: Iterable[str]) -> None:
    if missing := [key for key in keys if key not in state]:
        raise _mismatch(f'they lack {abbreviate(missing, 1)}')


def _as_float32(key: str, tensor: Tensor) -> Tensor:
    if not tensor.is_floating_point() or tensor.element_size() < 2:
        raise ValueError(
            f'{key} is quantised to {tensor.dtype}. Convert the original '
            'weights.'
        )
    if not tensor.isfinite().all():
        raise ValueError(f'{key} holds NaN or infinity.')
    return tensor.float()


def _mismatch(problem: str) -> ValueError:
    return ValueError(f'The weights do not match the config: {problem}.')


def _fold_positions(
    state: Tensors, positioned: Sequence[str], grid: tuple[int, int]
) -> None:
    """Add the position embeddings of the extra tokens to those tokens.

    ``DicAttnViT`` has positions only for the class token and the patches.
    """
    require_weights(state, ['pos_embed', *positioned])
    positions = state['pos_embed']
    for key in ('pos_embed', *positioned):
        if state[key].shape[::2] != (1, positions.shape[-1]):
            raise _mismatch(f'{key} has the shape {tuple(state[key].shape)}')
    counts = [state[key].shape[1] for key in positioned]
    if positions.shape[1] != sum(counts) + grid[0] * grid[1]:
        raise _mismatch(
            f'they have {positions.shape[1] - sum(counts)} positions for '
            f'its grid of {grid[0]} x {grid[1]} patches'
        )
    *leading, patches = positions.split([*counts, grid[0] * grid[1]], dim=1)
    own = dict(zip(positioned, leading, strict=True))
    if 'cls_token' in state:
        first = own.pop('cls_token', torch.zeros_like(patches[:, :1]))
        patches = torch.cat([first, patches], dim=1)
    state['pos_embed'] = patches
    for key, position in own.items():
        state[key] = state[key].float() + position
    if 'dist_token' in state and 'register_tokens' not in state:
        state['register_tokens'] = state.pop('dist_token').float()
