"""Dic-Attn behind other calls: on a feature map, and as mmcv's attention."""

from typing import Any

import torch
from torch import Tensor, nn

from mmdicattn.ops.modes import is_compiling
from mmdicattn.validation import check_counts, check_flags

from .dic_attn import DicAttn

# Other libraries hide a token with a bias from -100 down to -inf.
_HIDING_BIAS = -100
_NO_BIAS = (
    'Dic-Attn cannot add a bias to a token: a float padding mask must hold 0 '
    'for valid tokens and -inf for padding.'
)


def refuse_cross_attention(query: Tensor, *others: Tensor | None) -> None:
    for other in others:
        # Checkpointing and backward hooks pass aliases of one tensor.
        if not (other is None or other is query or other.is_set_to(query)):
            raise ValueError(
                'Dic-Attn mixes one set of tokens, so key and value must be '
                'the query itself. Keep softmax attention for cross-attention.'
            )


def refuse_pairwise(attn_mask: Tensor | None, is_causal: bool = False) -> None:
    if attn_mask is not None or is_causal:
        raise ValueError(
            'Dic-Attn cannot obey a causal or other pairwise mask, as all '
            'tokens share one softmax. It takes padding masks only.'
        )


def not_padding(padding: Tensor | None) -> Tensor | None:
    """Turn a ``key_padding_mask``, of flags or biases, into our mask."""
    if padding is None:
        return None
    valid = padding == 0
    if padding.is_floating_point():
        # Unlike `all`, this also looks across the batch of a vmap.
        only_hides = (valid | (padding <= _HIDING_BIAS))._is_all_true()
        if is_compiling() or padding.is_cuda or padding.is_meta:
            # Reading it would break the graph, or stall every layer.
            torch._assert_async(only_hides, _NO_BIAS)
        elif not only_hides:
            raise ValueError(_NO_BIAS)
    return valid


def _residual_branch(
    embed_dims: int, zeros_init: bool, layer_args: dict[str, Any]
) -> DicAttn:
    check_flags(zeros_init=zeros_init)
    layer = DicAttn(embed_dims, **layer_args)
    if zeros_init:
        # The output is linear in these weights, so they get a gradient, and
        # no host's init_cfg reaches them.
        layer._initial_atom_weight = 0.0
        nn.init.zeros_(layer.atom_weights)
    return layer


class DicAttn2d(nn.Module):
    """``x + DicAttn(LayerNorm(x))``, with each pixel as a token.

    The norm and the residual are inside, as a ResNet gives its plugins
    neither.

    Args:
        in_channels: Channels of the map, C.
        zeros_init: Start as the identity, which leaves a pretrained network
            as it was. Defaults to True.
        **layer_args: The other arguments of ``DicAttn``.

    Example:
        >>> DicAttn2d(64, local=True)(torch.randn(2, 64, 7, 9)).shape
        torch.Size([2, 64, 7, 9])
    """

    _abbr_ = 'dic_attn'  # Its name in a ResNet's block.

    def __init__(
        self, in_channels: int, *, zeros_init: bool = True, **layer_args: Any
    ) -> None:
        super().__init__()
        check_counts(in_channels=in_channels)
        self.in_channels = in_channels
        self.norm = nn.LayerNorm(in_channels)
        self.dic_attn = _residual_branch(in_channels, zeros_init, layer_args)

    def forward(self, x: Tensor) -> Tensor:
        """Map (B, C, H, W) to (B, C, H, W)."""
        if x.ndim != 4 or x.shape[1] != self.in_channels:
            raise ValueError(
                f'Expected a map of shape (B, {self.in_channels}, H, W), but '
                f'got {tuple(x.shape)}. For tokens, use DicAttn.'
            )
        B, C, H, W = x.shape
        mixed = self.dic_attn(
            self.norm(x.flatten(2).transpose(-2, -1)), (H, W)
        )
        return x + mixed.reshape(B, H, W, C).permute(0, 3, 1, 2)


class MMCVDicAttn(nn.Module):
    """Stands where mmcv's ``MultiheadAttention`` does self-attention.

    Args:
        embed_dims: Channels of a token, C.
        proj_drop: Dropout on the layer's output. Defaults to 0.
        dropout_layer: Config of a further dropout before the residual is
            added, such as ``DropPath``. Defaults to None.
        batch_first: Tokens are (B, N, C) rather than (N, B, C). Defaults to
            False, as in mmcv.
        zeros_init: Start as the identity. Defaults to True.
        **layer_args: The other arguments of ``DicAttn``.
    """

    def __init__(
        self,
        embed_dims: int,
        proj_drop: float = 0.0,
        dropout_layer: dict[str, Any] | None = None,
        batch_first: bool = False,
        *,
        zeros_init: bool = True,
        **layer_args: Any,
    ) -> None:
        super().__init__()
        self.embed_dims, self.batch_first = embed_dims, batch_first
        self.dic_attn = _residual_branch(embed_dims, zeros_init, layer_args)
        self.proj_drop = nn.Dropout(proj_drop)
        self.dropout_layer: nn.Module = nn.Identity()
        if dropout_layer:  # Only then do the layers need mmcv.
            from mmcv.cnn.bricks.drop import build_dropout

            self.dropout_layer = build_dropout(dropout_layer)

    def forward(
        self,
        query: Tensor,
        key: Tensor | None = None,
        value: Tensor | None = None,
        identity: Tensor | None = None,
        query_pos: Tensor | None = None,
        key_pos: Tensor | None = None,
        attn_mask: Tensor | None = None,
        key_padding_mask: Tensor | None = None,
        hw_shape: tuple[int, int] | None = None,
        **for_other_attentions: Any,
    ) -> Tensor:
        """Return ``identity + DicAttn(query + query_pos)``.

        Args:
            query: The tokens.
            key: None, or the query.
            value: None, or the query.
            identity: The residual. Defaults to the query.
            query_pos: Positions, added to the tokens that are coded.
            key_pos: None, or ``query_pos``.
            attn_mask: Must be None.
            key_padding_mask: (B, N), True where a token is padding.
            hw_shape: The token grid. Only ``local`` needs it.
            **for_other_attentions: Ignored: a transformer layer hands the
                same keywords to each of its attentions.
        """
        refuse_cross_attention(query, key, value)
        refuse_pairwise(attn_mask)
        positions = key_pos if query_pos is None else query_pos
        x = query if positions is None else query + positions
        x = x if self.batch_first else x.transpose(0, 1)
        x = self.dic_attn(x, hw_shape, not_padding(key_padding_mask))
        x = x if self.batch_first else x.transpose(0, 1)
        residual = query if identity is None else identity
        return residual + self.dropout_layer(self.proj_drop(x))
