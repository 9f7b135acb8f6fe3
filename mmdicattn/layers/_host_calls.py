"""Reading the arguments of a call that was meant for softmax attention."""

from torch import Tensor

from ..ops._modes import is_eager_cpu

# Hosts hide a token with a bias from -100 down to -inf.
_HIDING_BIAS = -100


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
    # On a GPU, looking at the values would stall every layer.
    can_look = padding.is_floating_point() and is_eager_cpu(padding)
    if can_look and not (valid | (padding <= _HIDING_BIAS)).all():
        raise ValueError(
            'Dic-Attn cannot add a bias to a token: a float padding mask '
            'must hold 0 for valid tokens and -inf for padding.'
        )
    return valid
