"""Adapters that let Dic-Attn stand in for a library's global attention.

Each adapter takes over the dropout and layer scale of the module that it
replaces, under their old names.
"""

from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn

from mmdicattn.layers import DicAttn
from mmdicattn.layers.adapters import (
    not_padding,
    refuse_cross_attention,
    refuse_pairwise,
)


class MiTDicAttn(nn.Module):
    """For MixVisionTransformer. At linear cost, nothing is subsampled."""

    def __init__(self, old: Any, **layer_args: Any) -> None:
        super().__init__()
        self.dic_attn = DicAttn(old.embed_dims, **layer_args)
        self.proj_drop, self.dropout_layer = old.proj_drop, old.dropout_layer

    def forward(
        self,
        x: Tensor,
        hw_shape: tuple[int, int],
        identity: Tensor | None = None,
    ) -> Tensor:
        mixed = self.dropout_layer(self.proj_drop(self.dic_attn(x, hw_shape)))
        return (x if identity is None else identity) + mixed


class MMPretrainDicAttn(nn.Module):
    def __init__(self, old: Any, **layer_args: Any) -> None:
        super().__init__()
        self.dic_attn = DicAttn(old.embed_dims, **layer_args)
        self.proj_drop, self.out_drop = old.proj_drop, old.out_drop
        self.gamma1 = old.gamma1

    def forward(self, x: Tensor) -> Tensor:
        mixed = self.proj_drop(self.dic_attn(x, None, None))
        return self.out_drop(self.gamma1(mixed))


class TimmDicAttn(nn.Module):
    def __init__(self, old: Any, **layer_args: Any) -> None:
        super().__init__()
        self.dic_attn = DicAttn(old.qkv.in_features, **layer_args)
        self.proj_drop = old.proj_drop

    @property
    def proj(self) -> SimpleNamespace:
        """timm's ``fix_init`` shrinks the output through ``proj.weight``."""
        return SimpleNamespace(weight=self.dic_attn.atom_weights)

    def forward(
        self,
        x: Tensor,
        attn_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        mask = None
        # (B, 1, 1, N) is the same for every query, so it is a padding mask.
        if attn_mask is not None and attn_mask.shape[1:-1] == (1, 1):
            mask, attn_mask = attn_mask[:, 0, 0].expand(x.shape[:2]), None
            if mask.dtype != torch.bool:  # timm adds any other to the logits.
                mask = not_padding(mask.float())
        refuse_pairwise(attn_mask, is_causal)
        return self.proj_drop(self.dic_attn(x, None, mask))


class TransformersDicAttn(nn.Module):
    """For ViT and DINOv2 of transformers, whose blocks add the dropout."""

    def __init__(self, old: Any, **layer_args: Any) -> None:
        super().__init__()
        self.dic_attn = DicAttn(old.o_proj.out_features, **layer_args)

    def forward(
        self, x: Tensor, attention_mask: Tensor | None = None, **_: Any
    ) -> tuple[Tensor, None]:
        refuse_pairwise(attention_mask, False)
        return self.dic_attn(x, None, None), None


class SegformerDicAttn(TransformersDicAttn):
    """For its SegFormer. At linear cost, nothing is subsampled."""

    def forward(  # type: ignore[override]
        self, x: Tensor, height: int, width: int, **_: Any
    ) -> tuple[Tensor, None]:
        return self.dic_attn(x, (height, width)), None


class TorchDicAttn(nn.Module):
    """For the ``self_attn`` of torch's and torchvision's encoders."""

    # This turns off the encoder layer's fused kernel, which skips this module.
    _qkv_same_embed_dim = False

    def __init__(self, old: Any, **layer_args: Any) -> None:
        super().__init__()
        self.embed_dim, self.batch_first = old.embed_dim, old.batch_first
        self.dic_attn = DicAttn(old.embed_dim, **layer_args)

    # The encoder asks these whether they need gradients, before it drops
    # the padding by nesting the tokens.
    @property
    def in_proj_weight(self) -> Tensor:
        return self.dic_attn.dictionary

    in_proj_bias = in_proj_weight

    @property
    def out_proj(self) -> SimpleNamespace:
        weight = self.dic_attn.atom_weights
        return SimpleNamespace(weight=weight, bias=weight)

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, None]:
        refuse_cross_attention(query, key, value)
        refuse_pairwise(attn_mask, is_causal)
        return self._mix(query, not_padding(key_padding_mask)), None

    def _mix(self, x: Tensor, mask: Tensor | None) -> Tensor:
        if x.is_nested:
            return self._mix_nested(x)
        if x.ndim == 2:
            mask = None if mask is None else mask[None]
            return self.dic_attn(x[None], None, mask)[0]
        if self.batch_first:
            return self.dic_attn(x, None, mask)
        return self.dic_attn(x.transpose(0, 1), None, mask).transpose(0, 1)

    def _mix_nested(self, x: Tensor) -> Tensor:
        lengths = [len(tokens) for tokens in x.unbind()]
        mask = torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]
        mixed = self.dic_attn(x.to_padded_tensor(0), None, mask.to(x.device))
        rows = [row[:n] for row, n in zip(mixed, lengths, strict=True)]
        return torch.nested.as_nested_tensor(rows)
