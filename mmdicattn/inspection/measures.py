"""The per-token values that are computed from one call of a mixer."""

import torch
import torch.nn.functional as F
from torch import Tensor

from mmdicattn.layers import DicAttn, SelfAttention
from mmdicattn.ops.local import Local
from mmdicattn.peers import OffsetAttention

from .recording import Call

_QUERY_CHUNK = 256  # Rows of an N x N attention matrix to hold at a time.


def measure(
    call: Call, labels: Tensor, classes: list[int], relevance: Tensor | None
) -> dict[str, Tensor]:
    """Return (H, W, ...) values by name.

    With ``classes``, they include ``maps``: the attention that each token
    receives from all patches, and then from the tokens of each class. Those
    are found in the (H, W) ``labels``, or weighted by a classifier's (B, N)
    ``relevance``.
    """
    layer, x = call.mixer.layer, call.x
    values = dict(output=call.mixer.apply_layer_scale(call.output))
    if isinstance(layer, DicAttn):
        codes = layer.encode(x)
        weights = layer.attention_map(x, call.hw_shape, call.mask)
        values.update(
            code=codes.abs(),
            weight=weights,
            token_energy=x.square().sum(2),
            error_energy=(x - codes @ layer.atoms().T).square().sum(2),
        )
    if classes:
        queries = _query_weights(call, labels, classes, relevance)
        if isinstance(layer, DicAttn):
            received = _dic_attn_maps(layer, weights, queries)
        elif isinstance(layer, SelfAttention):
            received = _self_attention_maps(layer, call, queries)
        else:
            received = _offset_attention_maps(layer, x, queries)
        # Normalise to mean 1 in each window, or the map would mostly show how
        # much of the class each window holds. One without the class gets NaN.
        patches = F.normalize(queries[..., :1], p=1, dim=1)
        values['maps'] = received / (patches.mT @ received)
    on_grid = {name: call.on_grid(value) for name, value in values.items()}
    return on_grid | dict(stream_energy=_stream_energy(call), labels=labels)


def _query_weights(
    call: Call, labels: Tensor, classes: list[int], relevance: Tensor | None
) -> Tensor:
    """Return each token's weight as a query, (B, N, 1 + classes)."""
    B, N, _ = call.x.shape
    in_class = labels[..., None] == torch.tensor(classes)
    queries = call.x.new_zeros(B * N, 1 + len(classes))
    queries[call.patch_index] = F.pad(in_class.to(call.x), (1, 0), value=1)
    if relevance is not None:
        queries[:, 1] = relevance.flatten()
    return queries.view(B, N, -1)


def _dic_attn_maps(layer: DicAttn, weights: Tensor, queries: Tensor) -> Tensor:
    """Mix the atoms' maps, each by its share in the queries' outputs."""
    shares = F.normalize(weights * layer.atom_weights.abs(), p=1, dim=2)
    return F.normalize(weights, p=1, dim=1) @ (shares.mT @ queries)


def _self_attention_maps(
    layer: SelfAttention, call: Call, queries: Tensor
) -> Tensor:
    """Sum the queries' rows of the attention, averaged over the heads."""
    attn, x = layer.attn, call.x
    if layer.local and call.hw_shape:
        x = Local(layer.local_conv, call.hw_shape)(x)
    qkv = F.linear(x, attn.in_proj_weight, attn.in_proj_bias)
    q, k, _ = qkv.unflatten(2, (3, attn.num_heads, -1)).permute(2, 0, 3, 1, 4)
    received = torch.zeros_like(queries)
    for start in range(0, x.shape[1], _QUERY_CHUNK):
        rows = slice(start, start + _QUERY_CHUNK)
        logits = q[:, :, rows] @ k.mT * attn.head_dim**-0.5
        if call.mask is not None:
            logits.masked_fill_(~call.mask[:, None, None], -torch.inf)
        received += logits.softmax(3).mean(1).mT @ queries[:, rows]
    return received


def _offset_attention_maps(
    layer: OffsetAttention, x: Tensor, queries: Tensor
) -> Tensor:
    """Sum the queries' attention, after both of the layer's normalisations."""
    q = layer.query(x)
    chunks = q.split(_QUERY_CHUNK, 1)
    totals = sum((rows @ q.mT).softmax(2).sum(1)[..., None] for rows in chunks)
    scaled = queries / (1e-9 + totals)
    return torch.cat([(rows @ q.mT).softmax(2) @ scaled for rows in chunks], 1)


def _stream_energy(call: Call) -> Tensor:
    """Return the stream's squared norms, or NaN if it is not the tokens."""
    (H, W), C, stream = call.patch_index.shape, call.x.shape[2], call.stream
    if isinstance(stream, Tensor) and stream.shape[1:] == (C, H, W):
        return stream[0].square().sum(0)
    if isinstance(stream, Tensor) and stream.shape[-1] == C:
        energy = stream.square().sum(-1).flatten()
        if len(energy) in (H * W, call.x.shape[1]):
            return energy[-H * W :].view(H, W)
    return call.x.new_full((H, W), torch.nan)
