"""A bidirectional LSTM over the tokens (Graves and Schmidhuber, 2005)."""

import torch
from torch import Tensor, nn

from mmdicattn.ops.modes import compute_dtype
from mmdicattn.registry import MODELS
from mmdicattn.validation import check_counts, valid_tokens, zero_padding


@MODELS.register_module()
class BiLSTM(nn.Module):
    """Read the tokens in both directions, each with C / 2 hidden units.

    Args:
        embed_dims: Channels of a token, C.
    """

    def __init__(self, embed_dims: int) -> None:
        super().__init__()
        check_counts(embed_dims=embed_dims)
        self.embed_dims = C = embed_dims
        hidden = (C + 1) // 2
        self.lstm = nn.LSTM(C, hidden, batch_first=True, bidirectional=True)
        self.proj = nn.Linear(2 * hidden, C)

    def forward(
        self,
        x: Tensor,
        hw_shape: tuple[int, int] | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        """Map (B, N, C) tokens to (B, N, C), with zeros at the padding."""
        x = valid_tokens(x, self.embed_dims, mask)
        if mask is None:
            return self.proj(self._states(x))
        # Each direction must meet the padding last. That takes two passes,
        # but a packed sequence would need its lengths on the CPU.
        forwards = self._sorted_states(x, ~mask).chunk(2, 2)[0]
        backwards = self._sorted_states(x, mask).chunk(2, 2)[1]
        states = torch.cat([forwards, backwards], 2)
        return zero_padding(self.proj(states), mask)

    def _states(self, x: Tensor) -> Tensor:
        if x.is_cpu:
            # torch picks a kernel by the input's dtype, before autocast acts,
            # and may pick one that this CPU lacks in half precision.
            x = x.to(compute_dtype(x))
        return self.lstm(x)[0]

    def _sorted_states(self, x: Tensor, last: Tensor) -> Tensor:
        """Return the states when the tokens in ``last`` go to the end."""
        order = last.byte().argsort(dim=1, stable=True)[..., None]
        states = self._states(x.take_along_dim(order, 1))
        return states.take_along_dim(order.argsort(dim=1), 1)
