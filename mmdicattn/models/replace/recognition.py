"""Recognising other libraries' attention modules, without importing them."""

import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from mmdicattn.layers import MMCVDicAttn

from .adapters import (
    MiTDicAttn,
    MMPretrainDicAttn,
    SegformerDicAttn,
    TimmDicAttn,
    TorchDicAttn,
    TransformersDicAttn,
)
from .windows import SwinDicAttn, TimmSwinDicAttn

_SEG = 'mmseg.models.backbones'
_CLS = 'mmpretrain.models'
_TIMM_VIT = 'timm.models.vision_transformer'
_TORCHVISION_VIT = 'torchvision.models.vision_transformer'
_VIT = 'transformers.models.vit.modeling_vit.ViT'
_DINOV2 = 'transformers.models.dinov2.modeling_dinov2.Dinov2'
_SEGFORMER = 'transformers.models.segformer.modeling_segformer.Segformer'


class Replacement(NamedTuple):
    """How to replace one attention module."""

    adapt: Callable[..., nn.Module]  # (old, **layer_args)
    gets_grid: bool  # Whether its caller can pass the token grid.
    block_class: type[nn.Module] | None = None  # What its parent becomes.


def _loaded_class(path: str) -> Any:
    """Return a class, or () if its module has not been imported."""
    module, _, name = path.rpartition('.')
    return getattr(sys.modules.get(module), name, ())


def _is_instance(module: nn.Module, path: str) -> bool:
    return isinstance(module, _loaded_class(path))


def _is_stock(module: nn.Module, path: str) -> bool:
    """Exclude subclasses that override ``forward``, as they may do more."""
    return (
        _is_instance(module, path)
        and type(module).forward is _loaded_class(path).forward
    )


def _adapt_mmcv(old: Any, **layer_args: Any) -> nn.Module:
    new = MMCVDicAttn(
        old.embed_dims,
        0,
        None,
        old.batch_first,
        zeros_init=False,
        **layer_args,
    )
    new.proj_drop, new.dropout_layer = old.proj_drop, old.dropout_layer
    if hasattr(old, 'operation_name'):
        new.operation_name = old.operation_name
    return new


def find_replacement(block: Any, old: Any) -> Replacement | None:
    """Say how to replace ``old``, if it is self-attention in ``block``."""
    # These two also do cross-attention: only their parent tells which.
    if _is_stock(old, 'torch.nn.MultiheadAttention'):
        in_encoder = isinstance(block, nn.TransformerEncoderLayer)
        if in_encoder and old is block.self_attn:
            return Replacement(TorchDicAttn, False)
        if _is_stock(block, f'{_TORCHVISION_VIT}.EncoderBlock'):
            return Replacement(TorchDicAttn, False)
    elif hasattr(old, 'o_proj'):  # Older transformers nest it otherwise.
        if any(_is_stock(old, f'{x}Attention') for x in (_VIT, _DINOV2)):
            return Replacement(TransformersDicAttn, False)
        if _is_stock(old, f'{_SEGFORMER}Attention'):
            return Replacement(SegformerDicAttn, True)
    elif _is_stock(old, 'mmcv.cnn.bricks.transformer.MultiheadAttention'):
        if getattr(old, 'operation_name', None) == 'self_attn':
            return Replacement(_adapt_mmcv, True)
        if _is_stock(block, f'{_SEG}.vit.TransformerEncoderLayer'):
            return Replacement(_adapt_mmcv, False)
    elif _is_stock(old, f'{_SEG}.mit.EfficientMultiheadAttention'):
        return Replacement(MiTDicAttn, True)
    elif _is_stock(old, f'{_CLS}.utils.MultiheadAttention'):
        if old.input_dims == old.embed_dims and not old.v_shortcut:
            return Replacement(MMPretrainDicAttn, False)
    elif _is_stock(old, f'{_TIMM_VIT}.Attention'):
        if old.qkv.in_features == old.proj.out_features:
            return Replacement(TimmDicAttn, False)
    elif _is_stock(old, f'{_SEG}.swin.ShiftWindowMSA') or _is_stock(
        old, f'{_CLS}.utils.ShiftWindowMSA'
    ):
        return Replacement(SwinDicAttn, True)
    elif (
        type(block)
        is _loaded_class('timm.models.swin_transformer.SwinTransformerBlock')
        and old is block.attn
    ):
        # This imports timm, which is slow.
        from .timm_swin import DicAttnSwinBlock

        return Replacement(TimmSwinDicAttn, True, DicAttnSwinBlock)
    return None


def is_mask_decoder(module: nn.Module) -> bool:
    """Find Segmenter's decoder, whose attention acts as cross-attention."""
    return _is_instance(
        module, 'mmseg.models.decode_heads.SegmenterMaskTransformerHead'
    )


def reads_class_token(module: Any) -> bool:
    return (
        getattr(module, 'out_type', None) == 'cls_token'  # mmpretrain
        or getattr(module, 'global_pool', None) == 'token'  # timm
        or _is_instance(module, f'{_TORCHVISION_VIT}.VisionTransformer')
        or _is_instance(module, f'{_VIT}ForImageClassification')
    )


def find_patch_projection(vit: Any) -> tuple[nn.Module, int] | None:
    """Return a ViT's patch projection, and its number of prefix tokens."""
    if _is_instance(vit, f'{_TORCHVISION_VIT}.VisionTransformer'):
        return vit.conv_proj, 1
    kinds = f'{_VIT}Model', f'{_DINOV2}Model', f'{_DINOV2}Backbone'
    if any(_is_instance(vit, kind) for kind in kinds):
        return vit.embeddings.patch_embeddings.projection, 1
    if _is_instance(vit, f'{_SEG}.VisionTransformer'):
        name, num_prefix = 'projection', int(vit.with_cls_token)
    elif _is_instance(vit, f'{_CLS}.VisionTransformer'):
        name, num_prefix = 'projection', vit.num_extra_tokens
    elif _is_instance(vit, f'{_TIMM_VIT}.VisionTransformer'):
        if getattr(vit.patch_drop, 'prob', 0):
            return None
        name, num_prefix = 'proj', vit.num_prefix_tokens
    else:
        return None
    projection = getattr(vit.patch_embed, name, None)
    return None if projection is None else (projection, num_prefix)
