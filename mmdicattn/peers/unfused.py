"""Self-attention as the Dic-Attn paper timed it."""

from torch import Tensor

from mmdicattn.layers import SelfAttention
from mmdicattn.registry import MODELS

from .common import mask_logits


@MODELS.register_module()
class UnfusedSelfAttention(SelfAttention):
    """``SelfAttention`` that builds the N x N matrix. The weights are alike.

    Args:
        embed_dims: Channels of a token, C.
        num_heads: Defaults to 1.
        local: As for ``SelfAttention``. Defaults to False.
    """

    def __init__(
        self, embed_dims: int, num_heads: int = 1, local: bool = False
    ) -> None:
        super().__init__(embed_dims, num_heads, local=local)

    def _attend(
        self, q: Tensor, k: Tensor, v: Tensor, keys: Tensor | None
    ) -> Tensor:
        logits = (q * q.shape[3] ** -0.5) @ k.mT  # (B, heads, N, N)
        if keys is not None:
            logits = mask_logits(logits, keys)
        # The dtype keeps autocast from storing the matrix in float32.
        return logits.softmax(3, dtype=logits.dtype) @ v
