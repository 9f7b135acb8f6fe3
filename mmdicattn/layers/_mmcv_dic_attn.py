"""Dic-Attn behind the call of mmcv's attention."""

from typing import Any

from mmcv.cnn.bricks.drop import build_dropout
from torch import Tensor, nn

from ..registry import MODELS
from ._dic_attn import DicAttn
from ._host_calls import not_padding, refuse_cross_attention, refuse_pairwise


@MODELS.register_module()
class MMCVDicAttn(nn.Module):
    """Stands where mmcv's ``MultiheadAttention`` does self-attention.

    Args:
        embed_dims: Channels of a token, C.
        proj_drop: Dropout on the layer's output. Defaults to 0.
        dropout_layer: Config of a further dropout before the residual is
            added, such as ``DropPath``. Defaults to None.
        batch_first: Tokens are (B, N, C) rather than (N, B, C). Defaults to
            False, as in mmcv.
        **layer_args: The other arguments of ``DicAttn``.
    """

    def __init__(
        self,
        embed_dims: int,
        proj_drop: float = 0.0,
        dropout_layer: dict[str, Any] | None = None,
        batch_first: bool = False,
        **layer_args: Any,
    ) -> None:
        super().__init__()
        self.embed_dims, self.batch_first = embed_dims, batch_first
        self.dic_attn = DicAttn(embed_dims, **layer_args)
        self.proj_drop = nn.Dropout(proj_drop)
        self.dropout_layer = (
            build_dropout(dropout_layer) if dropout_layer else nn.Identity()
        )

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
