"""Swapping the self-attention of an existing model for Dic-Attn."""

import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple, TypeVar

import mmengine
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from mmdicattn.registry import MODELS

from . import recognition
from .grid import Grid
from .vit import TimmViT

__all__ = ['TimmViT', 'replace_attention']

Model = TypeVar('Model', bound=nn.Module)


class _Target(NamedTuple):
    """A self-attention module, and its place in the model."""

    old: nn.Module
    path: tuple[str, ...]
    ancestors: tuple[nn.Module, ...]  # From the model down to the block.
    replacement: recognition.Replacement


def replace_attention(
    model: Model, *, keep: Collection[int] = (), **layer_args: Any
) -> Model:
    """Swap a model's self-attention for new Dic-Attn layers, in place.

    Call it before building the optimiser or wrapping the model for
    distributed training. After an error, the model is as it was.

    Args:
        model: Any module that holds a ViT or Swin of mmseg, mmpretrain or
            timm, a ``MixVisionTransformer``, the ViT, DINOv2 or SegFormer of
            transformers, torchvision's ViT, torch's encoder layers or mmcv's
            ``BaseTransformerLayer``.
        keep: The attention modules to leave as they are, counted from 0 in
            the model's order.
        **layer_args: The arguments of ``DicAttn``, but for ``embed_dims``.

    Returns:
        The same model.

    Example:
        >>> block = nn.TransformerEncoderLayer(64, nhead=4)
        >>> encoder = replace_attention(nn.TransformerEncoder(block, 2))
    """
    targets = _checked_targets(model)
    if not isinstance(keep, Collection) or not all(
        index in range(len(targets)) for index in keep
    ):
        raise ValueError(
            f'keep must list attention modules from 0 to {len(targets) - 1}, '
            f'got {keep!r}.'
        )
    targets = [x for index, x in enumerate(targets) if index not in keep]
    # Keyed by module, so that an attention shared by two blocks stays shared.
    adapters = {target.old: _adapt(target, layer_args) for target in targets}
    local = layer_args.get('local')
    projections = {
        t: _patch_projection(t)
        for t in targets
        if local and not t.replacement.gets_grid
    }
    _warn_of_class_token(targets)

    # Nothing can fail from here on.
    for old, path, (*_, block), replacement in targets:
        setattr(block, path[-1], adapters[old])
        if replacement.block_class is not None:
            block.__class__ = replacement.block_class
    grids: dict[nn.Module, Grid] = {}
    for target, (projection, num_prefix) in projections.items():
        if projection not in grids:
            grids[projection] = Grid(num_prefix)
            grids[projection].watch(projection)
        grids[projection].serve(
            target.ancestors[-1], adapters[target.old].dic_attn
        )
    return model


@MODELS.register_module(name='replace_attention')
def build_replaced(
    model_type: str | type,
    layer_args: dict[str, Any] | None = None,
    **model_args: Any,
) -> nn.Module:
    """Build ``model_type`` and swap its attention, for a config.

    The model's arguments stay at their level, where base configs and
    OpenMMLab's tools set ``pretrained``, ``init_cfg`` and the like.
    """
    model = mmengine.MODELS.build(
        mmengine.ConfigDict(type=model_type, **model_args)
    )
    return replace_attention(model, **(layer_args or {}))


def _checked_targets(model: nn.Module) -> list[_Target]:
    if not isinstance(model, nn.Module):
        raise ValueError(
            f'model must be a torch module, got a {type(model).__name__}.'
        )
    if any(isinstance(m, DistributedDataParallel) for m in model.modules()):
        raise ValueError(
            'DistributedDataParallel would not synchronise the new weights. '
            'Call replace_attention before wrapping the model.'
        )
    if targets := list(_find_targets((model,), ())):
        return targets
    raise ValueError(
        f'Found no self-attention to replace inside {type(model).__name__}. '
        'replace_attention knows the ViT and Swin of mmseg, mmpretrain and '
        "timm, MixVisionTransformer, today's ViT, DINOv2 and SegFormer of "
        "transformers, torchvision's ViT, torch's TransformerEncoderLayer and "
        "mmcv's BaseTransformerLayer."
    )


def _find_targets(
    ancestors: tuple[nn.Module, ...], path: tuple[str, ...]
) -> Iterator[_Target]:
    # named_children would skip a module's second name.
    for name, child in ancestors[-1]._modules.items():
        if child is None or recognition.is_mask_decoder(child):
            continue
        if replacement := recognition.find_replacement(ancestors[-1], child):
            yield _Target(child, (*path, name), ancestors, replacement)
        else:
            yield from _find_targets((*ancestors, child), (*path, name))


def _adapt(target: _Target, layer_args: dict[str, Any]) -> Any:
    """Build the adapter, in the state of the module that it replaces."""
    new: Any = target.replacement.adapt(target.old, **layer_args)
    kept = set(new.parameters())
    weights = [p for p in target.old.parameters() if p not in kept]
    new.training = target.old.training
    layer = new.dic_attn.to(weights[0].device, weights[0].dtype)
    layer.train(new.training)
    layer.requires_grad_(any(weight.requires_grad for weight in weights))
    return new


def _patch_projection(target: _Target) -> tuple[nn.Module, int]:
    for module in reversed(target.ancestors):
        if found := recognition.find_patch_projection(module):
            return found
    raise ValueError(
        f'local=True needs the token grid, which {".".join(target.path)} is '
        'not told. Pass a whole ViT that drops no patches, or use local=False.'
    )


def _warn_of_class_token(targets: list[_Target]) -> None:
    if any(
        recognition.reads_class_token(m) for t in targets for m in t.ancestors
    ):
        warnings.warn(
            'This model gives its head only the class token, which reads '
            'little from Dic-Attn. Pool the patches instead: '
            "out_type='avg_featmap' in mmpretrain, global_pool='avg' in timm, "
            'and elsewhere a head of your own.',
            stacklevel=3,
        )
