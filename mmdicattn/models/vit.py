"""The vision transformer that serves both mmseg and mmpretrain."""

import math
from collections.abc import Sequence
from types import MappingProxyType
from typing import Any

import torch
from mmcv.cnn import build_norm_layer
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from mmdicattn.compat.pretrained import CheckedModule
from mmdicattn.registry import MODELS
from mmdicattn.validation import (
    check_choice,
    check_counts,
    check_drop_path,
    check_images,
    check_indices,
)

from .block import DIC_ATTN, Block, Cfg, per_block, solve_blocks
from .positions import (
    Size,
    infer_grid,
    match_prefix,
    patch_grid,
    resize_positions,
    sincos_positions,
)
from .recomputing import counts_batches_once
from .stems import build_stem

_LAYER_NORM = MappingProxyType(dict(type='LN'))
_GELU = MappingProxyType(dict(type='GELU'))


@MODELS.register_module()
class DicAttnViT(CheckedModule):
    """A vision transformer whose token mixer is chosen by the config.

    Weights are named as in mmseg's ``VisionTransformer``, and the arguments
    that the two share have the same defaults.

    Args:
        img_size: The size, or (height, width), that positions are learned
            for. Inputs may have any size. Defaults to 224.
        patch_size: The stride of the stem. Defaults to 16.
        in_channels: Defaults to 3.
        embed_dims: Defaults to 768.
        num_layers: Defaults to 12.
        mlp_ratio: Width of the MLP over ``embed_dims``. Defaults to 4.
        attn_cfg: The token mixer of every block, or a list with one for each
            block. None leaves the mixer out. Defaults to Dic-Attn.
        stem: ``'patch'`` or ``'conv'``. Defaults to ``'patch'``.
        patch_bias: Give the stem's projection a bias. Defaults to False.
        with_cls_token: Carry a class token beside the patches. It is not
            part of the output. Defaults to True.
        out_indices: The blocks whose output is returned, in block order.
            Defaults to -1, the last.
        final_norm: Normalise the last block's output. Defaults to False.
        norm_cfg: Defaults to LayerNorm.
        drop_rate: Dropout rate. Defaults to 0.
        drop_path_rate: Stochastic depth of the last block; it rises linearly
            from 0 in the first. Defaults to 0.
        frozen_stages: Freeze the stem, the embeddings and this many blocks.
            Defaults to -1, which freezes nothing.
        with_cp: Recompute blocks in the backward pass, to save memory.
            Defaults to False.
        init_cfg: mmengine's initialisation config. Defaults to None.
        num_register_tokens: Further tokens beside the patches, which have no
            position and are not part of the output. Defaults to 0.
        layer_scale_init_value: Above 0, each branch of a block gets a learned
            scale for every channel, which starts here. Defaults to 0.
        output_cls_token: Return ``[map, class token]`` for each block, as
            DPT's head wants. Defaults to False.
        interpolate_mode: How positions are resized: ``'bicubic'``, the
            default, or ``'bilinear'``.
        norm_eval: Keep BatchNorm's statistics fixed. Defaults to False.
        pretrained: A checkpoint, as a short form of ``init_cfg``.
        num_heads: For the mixers that have heads, which Dic-Attn has not.
        qkv_bias: Without effect. A mixer's options go in ``attn_cfg``.
        attn_drop_rate: Likewise.
        act_cfg: Only GELU, the default.
        pos_init: How the learned positions start: ``'normal'``, the default,
            as small noise, or ``'sincos'``, which a short training needs.

    Example:
        >>> backbone = DicAttnViT(embed_dims=32, num_layers=2)
        >>> backbone(torch.randn(1, 3, 50, 70))[0].shape
        torch.Size([1, 32, 4, 5])
    """

    # The defaults for old pickles, which lack them.
    output_cls_token, norm_eval, interpolate_mode = False, False, 'bicubic'

    def __init__(
        self,
        img_size: int | Sequence[int] = 224,
        patch_size: int = 16,
        in_channels: int = 3,
        embed_dims: int = 768,
        num_layers: int = 12,
        mlp_ratio: float = 4,
        attn_cfg: Cfg | Sequence[Cfg | None] | None = DIC_ATTN,
        stem: str = 'patch',
        patch_bias: bool = False,
        with_cls_token: bool = True,
        out_indices: int | Sequence[int] = -1,
        final_norm: bool = False,
        norm_cfg: Cfg = _LAYER_NORM,
        drop_rate: float = 0.0,
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        init_cfg: Cfg | Sequence[Cfg] | None = None,
        num_register_tokens: int = 0,
        layer_scale_init_value: float = 0.0,
        output_cls_token: bool = False,
        interpolate_mode: str = 'bicubic',
        norm_eval: bool = False,
        pretrained: str | None = None,
        num_heads: int | None = None,
        qkv_bias: bool = True,
        attn_drop_rate: float = 0.0,
        act_cfg: Cfg = _GELU,
        pos_init: str = 'normal',
    ) -> None:
        if pretrained and init_cfg:
            raise ValueError('Give pretrained or init_cfg, and not both.')
        if pretrained:
            init_cfg = dict(type='Pretrained', checkpoint=pretrained)
        super().__init__(init_cfg)
        if output_cls_token and not with_cls_token:
            raise ValueError('output_cls_token needs with_cls_token.')
        check_choice(
            'interpolate_mode', interpolate_mode, ('bicubic', 'bilinear')
        )
        check_choice('pos_init', pos_init, ('normal', 'sincos'))
        if dict(act_cfg) != _GELU:
            raise ValueError(f'act_cfg must be GELU, got {act_cfg!r}.')
        self.output_cls_token, self.norm_eval = output_cls_token, norm_eval
        self.interpolate_mode = interpolate_mode
        check_counts(
            patch_size=patch_size, embed_dims=embed_dims, num_layers=num_layers
        )
        if not -1 <= frozen_stages <= num_layers:
            raise ValueError(
                f'frozen_stages must be from -1 to num_layers={num_layers}, '
                f'got {frozen_stages}.'
            )
        check_drop_path(drop_path_rate)
        if num_register_tokens:
            check_counts(num_register_tokens=num_register_tokens)
        self.in_channels, self.embed_dims = in_channels, embed_dims
        self.out_indices = check_indices(out_indices, num_layers, 'blocks')
        self.frozen_stages = frozen_stages
        self._grid = patch_grid(img_size, patch_size)

        self.patch_embed = build_stem(
            stem, in_channels, embed_dims, patch_size, patch_bias
        )
        self.cls_token = _learned_tokens(int(with_cls_token), embed_dims)
        self.register_tokens = _learned_tokens(num_register_tokens, embed_dims)
        num_tokens = with_cls_token + math.prod(self._grid)
        self.pos_embed = nn.Parameter(torch.empty(1, num_tokens, embed_dims))
        # Saved so that another img_size can resize from the true grid.
        self.register_buffer('pos_grid', torch.tensor(self._grid))
        self.drop_after_pos = nn.Dropout(drop_rate)
        mixers = per_block(attn_cfg, num_layers, 'num_layers')
        self.layers = nn.ModuleList(
            Block(
                embed_dims,
                int(mlp_ratio * embed_dims),
                cfg,
                norm_cfg,
                drop_rate,
                drop_path_rate * index / max(num_layers - 1, 1),
                with_cp,
                index,
                layer_scale_init_value,
                num_heads,
            )
            for index, cfg in enumerate(mixers)
        )
        self.ln1 = (
            build_norm_layer(dict(norm_cfg), embed_dims)[1]
            if final_norm
            else nn.Identity()
        )
        self._init_default_weights()
        if pos_init == 'sincos':
            waves = sincos_positions(self._grid, embed_dims)
            self.pos_embed.data[0, -len(waves) :] = waves
        self._freeze()

    @counts_batches_once
    def forward(self, images: Tensor) -> tuple[Any, ...]:
        """Return one (B, C, H, W) map for each of ``out_indices``.

        H and W are the image's sides over ``patch_size``, rounded up.
        """
        check_images(images, self.in_channels)
        x, (H, W) = self._embed(images)
        outs = []
        blocks = list(self.layers)[: self.out_indices[-1] + 1]
        for index, solved in enumerate(solve_blocks(blocks)):
            x = blocks[index](x, (H, W), **solved)
            if index == len(self.layers) - 1:
                x = self.ln1(x)
            if index in self.out_indices:
                patches = x[:, -H * W :]
                out: Any = patches.mT.unflatten(2, (H, W)).contiguous()
                if self.output_cls_token:
                    out = [out, x[:, -H * W - 1]]
                outs.append(out)
        return tuple(outs)

    def _embed(self, images: Tensor) -> tuple[Tensor, Size]:
        """Return the first block's input: registers, class token, patches."""
        x, grid = self.patch_embed(images)
        x = _prepend(self.cls_token, x)
        x = x + resize_positions(
            self.pos_embed, self._grid, grid, self.interpolate_mode
        )
        return self.drop_after_pos(_prepend(self.register_tokens, x)), grid

    def get_layer_depth(self, name: str, prefix: str = '') -> tuple[int, int]:
        """Return a weight's depth and the total, for layer-wise decay."""
        count = len(self.layers) + 2
        part, *rest = name.removeprefix(prefix).split('.')
        if not name.startswith(prefix) or part == 'ln1':
            return count - 1, count
        return int(rest[0]) + 1 if part == 'layers' else 0, count

    def train(self, mode: bool = True) -> 'DicAttnViT':
        super().train(mode)
        for module in self._frozen_modules():
            module.eval()
        for module in self.modules() if self.norm_eval else ():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def _init_default_weights(self) -> None:
        """Set the defaults, over which ``init_cfg`` is then applied."""
        for embedding in self.parameters(recurse=False):
            nn.init.trunc_normal_(embedding, std=0.02)
        nn.init.kaiming_normal_(self.patch_embed.projection.weight)
        for module in self.layers.modules():
            if isinstance(module, nn.Linear):
                nn.init.trunc_normal_(module.weight, std=0.02)
                if module.bias is not None:
                    nn.init.zeros_(module.bias)

    def _frozen_modules(self) -> list[nn.Module]:
        frozen: list[nn.Module] = []
        if self.frozen_stages >= 0:
            frozen += [self.patch_embed, self.drop_after_pos]
            frozen += self.layers[: self.frozen_stages]
        # Blocks past the last output get no gradient, which DDP refuses.
        unused = self.layers[self.out_indices[-1] + 1 :]
        if unused or self.frozen_stages == len(self.layers):
            frozen += [*unused, self.ln1]
        return frozen

    def _freeze(self) -> None:
        for module in self._frozen_modules():
            module.requires_grad_(False).eval()
        for embedding in self.parameters(recurse=False):
            embedding.requires_grad_(self.frozen_stages < 0)

    def _load_from_state_dict(
        self, state_dict: dict[str, Tensor], prefix: str, *args: Any
    ) -> None:
        """Resize the saved positions to this model's grid."""
        saved = state_dict.get(prefix + 'pos_embed')
        if saved is not None and saved.shape[2:] == self.pos_embed.shape[2:]:
            saved_grid = state_dict.get(prefix + 'pos_grid')
            H, W = (
                infer_grid(saved.shape[1], self._grid)
                if saved_grid is None
                else saved_grid.long().tolist()
            )
            resized = resize_positions(
                saved, (H, W), self._grid, self.interpolate_mode
            )
            state_dict[prefix + 'pos_embed'] = match_prefix(
                resized, self.pos_embed
            )
            state_dict[prefix + 'pos_grid'] = torch.tensor(self._grid)
        super()._load_from_state_dict(state_dict, prefix, *args)


def _learned_tokens(count: int, embed_dims: int) -> nn.Parameter | None:
    return nn.Parameter(torch.empty(1, count, embed_dims)) if count else None


def _prepend(tokens: Tensor | None, x: Tensor) -> Tensor:
    if tokens is None:
        return x
    return torch.cat([tokens.expand(x.shape[0], -1, -1), x], 1)
