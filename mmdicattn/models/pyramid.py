"""A backbone with four scales: convolutions early, and Dic-Attn late."""

from collections.abc import Mapping, Sequence
from types import MappingProxyType
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils.checkpoint import checkpoint

from mmdicattn.compat.pretrained import CheckedModule
from mmdicattn.layers import DicAttn
from mmdicattn.ops.dic_attn import Solved
from mmdicattn.registry import MODELS
from mmdicattn.validation import (
    check_counts,
    check_drop_path,
    check_images,
    check_indices,
    is_finite,
)

from .block import (
    Cfg,
    as_map,
    as_tokens,
    build_mixer,
    mixer_products,
    solve_blocks,
)
from .conv_norm import ConvNorm, depthwise, map_norm
from .recomputing import counts_batches_once

ARCHS: dict[str, dict[str, Any]] = dict(
    xs=dict(embed_dims=(32, 64, 96, 160), depths=(1, 4, 3, 1), mlp_ratio=2),
    t=dict(embed_dims=(32, 64, 160, 320), depths=(2, 4, 6, 3), mlp_ratio=3),
    s=dict(embed_dims=(64, 128, 256, 512), depths=(2, 4, 10, 4), mlp_ratio=3),
)
BATCH_NORM = MappingProxyType(dict(type='BN'))
RIDGE = MappingProxyType(dict(type='mmdicattn.DicAttn', coder='ridge'))
_STAGES = 4


@MODELS.register_module()
class DicAttnPyramid(CheckedModule):
    """A backbone that gives maps at strides 4, 8, 16 and 32.

    It has no position embedding, so images may have any size.

    Args:
        arch: ``'xs'``, ``'t'`` or ``'s'``, or a dict with four
            ``embed_dims``, four ``depths`` and an ``mlp_ratio``. Defaults to
            ``'t'``.
        in_channels: Defaults to 3.
        attn_cfg: A list with the token mixer of each stage, or one mixer for
            the last two. None leaves it out. Defaults to ridge Dic-Attn.
        stem_stride: The first map's stride: 4, or 2 or 1 for tiny images.
            Defaults to 4.
        out_indices: The stages whose maps are returned. Defaults to all.
        norm_cfg: Defaults to BatchNorm.
        norm_eval: Keep BatchNorm's statistics fixed. Defaults to False.
        drop_path_rate: Stochastic depth of the last block; it rises linearly
            from 0 in the first. Defaults to 0.
        frozen_stages: Freeze the stem and this many stages. Defaults to -1,
            which freezes nothing.
        with_cp: Recompute blocks in the backward pass, to save memory.
            Defaults to False.
        init_cfg: mmengine's initialisation config. Defaults to None.

    Example:
        >>> maps = DicAttnPyramid('xs')(torch.randn(1, 3, 100, 150))
        >>> [tuple(x.shape[1:]) for x in maps]
        [(32, 25, 38), (64, 13, 19), (96, 7, 10), (160, 4, 5)]
    """

    def __init__(
        self,
        arch: str | Cfg = 't',
        in_channels: int = 3,
        attn_cfg: Cfg | Sequence[Cfg | None] | None = RIDGE,
        stem_stride: int = 4,
        out_indices: int | Sequence[int] = (0, 1, 2, 3),
        norm_cfg: Cfg = BATCH_NORM,
        norm_eval: bool = False,
        drop_path_rate: float = 0.0,
        frozen_stages: int = -1,
        with_cp: bool = False,
        init_cfg: Cfg | Sequence[Cfg] | None = None,
    ) -> None:
        super().__init__(init_cfg)
        widths, depths, mlp_ratio = _read_arch(arch)
        check_counts(in_channels=in_channels)
        check_drop_path(drop_path_rate)
        if stem_stride not in (1, 2, 4):
            raise ValueError(
                f'stem_stride must be 1, 2 or 4, got {stem_stride!r}.'
            )
        if frozen_stages not in range(-1, _STAGES + 1):
            raise ValueError(
                f'frozen_stages must be from -1 to {_STAGES}, got '
                f'{frozen_stages!r}.'
            )
        self.in_channels, self.embed_dims = in_channels, widths
        self.strides = [stem_stride * 2**stage for stage in range(_STAGES)]
        self.out_indices = check_indices(out_indices, _STAGES, 'stages')
        self.frozen_stages, self.norm_eval = frozen_stages, norm_eval

        half, first = (widths[0] + 1) // 2, min(stem_stride, 2)
        self.stem = nn.Sequential(
            ConvNorm(in_channels, half, norm_cfg, 3, first, relu=True),
            ConvNorm(half, widths[0], norm_cfg, 3, stem_stride // first),
        )
        self.stages = nn.ModuleList()
        for i, mixer in enumerate(_per_stage(attn_cfg)):
            C, start = widths[i], sum(depths[:i])
            stage = nn.ModuleList([_downsample(widths, i, norm_cfg)])
            for index in range(start, start + depths[i]):
                rate = drop_path_rate * index / (sum(depths) - 1)
                stage.append(
                    PyramidBlock(
                        C,
                        int(mlp_ratio * C),
                        mixer,
                        norm_cfg,
                        rate,
                        with_cp,
                        index,
                    )
                )
            self.stages.append(stage)
        for module in self._frozen_modules():
            module.requires_grad_(False)
        self.train()

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        """Return one (B, C, H, W) map for each of ``out_indices``.

        H and W are the image's sides over the stage's stride, rounded up.
        """
        check_images(images, self.in_channels)
        # In this memory format a map is also a list of tokens, without a copy.
        x = self.stem(images.contiguous(memory_format=torch.channels_last))
        stages: list[Any] = list(self.stages)[: self.out_indices[-1] + 1]
        outs = []
        for downsample, *blocks in stages:
            x = downsample(x)
            for index, solved in enumerate(solve_blocks(blocks, PyramidBlock)):
                x = blocks[index](x, **solved)
            outs.append(x)
        return tuple(outs[index] for index in self.out_indices)

    def set_box(self, size: Sequence[int]) -> None:
        """In eval mode, attend within so many pixels around each token."""
        height, width = size
        check_counts(box_height=height, box_width=width)
        for stage, stride in zip(self.stages, self.strides, strict=True):
            for layer in stage.modules():
                if isinstance(layer, DicAttn):
                    layer.box = -(-height // stride), -(-width // stride)

    def train(self, mode: bool = True) -> 'DicAttnPyramid':
        super().train(mode)
        for module in self._frozen_modules():
            module.eval()
        for module in self.modules() if self.norm_eval else ():
            if isinstance(module, _BatchNorm):
                module.eval()
        return self

    def _frozen_modules(self) -> list[nn.Module]:
        frozen = [self.stem, *self.stages][: self.frozen_stages + 1]
        # Stages past the last output get no gradient, which DDP refuses.
        return [*frozen, *self.stages[self.out_indices[-1] + 1 :]]


class PyramidBlock(nn.Module):
    """``x + mixer(norm(x))``, and then ``x + mlp(depthwise(x))``, on a map."""

    def __init__(
        self,
        channels: int,
        hidden: int,
        attn_cfg: Cfg | None,
        norm_cfg: Cfg,
        drop_path_rate: float,
        with_cp: bool,
        index: int,
    ) -> None:
        super().__init__()
        self.with_cp, self.drop_path_rate = with_cp, drop_path_rate
        self.attn: nn.Module | None = None
        if attn_cfg is not None:
            self.norm = map_norm(norm_cfg, channels)
            self.attn = build_mixer(attn_cfg, channels, index)
        self.mlp = nn.Sequential(
            depthwise(channels, norm_cfg),
            ConvNorm(channels, hidden, norm_cfg, relu=True),
            ConvNorm(hidden, channels, norm_cfg),
        )

    def forward(self, x: Tensor, solved: Solved | None = None) -> Tensor:
        if self.with_cp and torch.is_grad_enabled():
            return checkpoint(self._forward, x, solved, use_reentrant=False)
        return self._forward(x, solved)

    @counts_batches_once
    def _forward(self, x: Tensor, solved: Solved | None) -> Tensor:
        if self.attn is not None:
            grid = x.shape[2], x.shape[3]
            kwargs = {} if solved is None else {'_solved': solved}
            with mixer_products(self.attn, x):
                mixed = self.attn(as_tokens(self.norm(x)), grid, **kwargs)
            x = x + self._drop_path(as_map(mixed, grid))
        return x + self._drop_path(self.mlp(x))

    def _drop_path(self, update: Tensor) -> Tensor:
        """Drop whole images' updates, in half the operators of mmcv's."""
        if not (self.training and self.drop_path_rate):
            return update
        return F.dropout3d(update[:, None], self.drop_path_rate).squeeze(1)


def _downsample(widths: Sequence[int], stage: int, norm_cfg: Cfg) -> nn.Module:
    if stage == 0:
        return nn.Identity()
    before, after = widths[stage - 1 : stage + 1]
    return nn.Sequential(
        depthwise(before, norm_cfg, stride=2),
        ConvNorm(before, after, norm_cfg),
    )


def _read_arch(arch: Any) -> tuple[Sequence[int], Sequence[int], float]:
    found = ARCHS.get(arch) if isinstance(arch, str) else arch
    if not isinstance(found, Mapping) or set(found) != set(ARCHS['t']):
        raise ValueError(
            f'arch must be one of {[*ARCHS]}, or a dict like {ARCHS["t"]}, '
            f'got {arch!r}.'
        )
    for name in 'embed_dims', 'depths':
        counts = found[name]
        if not isinstance(counts, Sequence) or len(counts) != _STAGES:
            raise ValueError(
                f'{name} needs a number for each of the {_STAGES} stages, got '
                f'{counts!r}.'
            )
        for count in counts:
            check_counts(**{name: count})
    widths, ratio = tuple(found['embed_dims']), found['mlp_ratio']
    if not (is_finite(ratio) and ratio * min(widths) >= 1):
        raise ValueError(f'mlp_ratio={ratio!r} leaves the MLP no channels.')
    return widths, found['depths'], ratio


def _per_stage(attn_cfg: Any) -> Sequence[Cfg | None]:
    if not isinstance(attn_cfg, list | tuple):
        return None, None, attn_cfg, attn_cfg
    if len(attn_cfg) != _STAGES:
        raise ValueError(
            f'attn_cfg lists {len(attn_cfg)} mixers for {_STAGES} stages. '
            'Give one or None for each, or a single dict for the last two.'
        )
    return attn_cfg
