"""Fitting a block: ``init_layer``, ``train_blocks``, then ``correct_mlp``."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn

from mmdicattn.layers import DicAttn
from mmdicattn.ops.dic_attn import code

Grid = tuple[int, int]

_BATCH_TOKENS = 2048
_STEP_TOKENS = 600
_COMMON_WEIGHT = 8.0  # In standard deviations of the update. See init_layer.
_RELATIVE_RATE = 2e-2
_LEARNING_RATES = {
    'attn.dic_attn.dictionary': 2.5e-4,
    'attn.dic_attn.transform': 2.5e-3,
    'attn.dic_attn.atom_weights': 1e-2,
    'attn.dic_attn.log_scale': 1e-2,
    'attn.dic_attn.local_conv.weight': 1e-2,
}


def _batches(*tensors: Tensor) -> Iterator[tuple[Tensor, ...]]:
    size = max(_BATCH_TOKENS // tensors[0].shape[1], 1)
    return zip(*(tensor.split(size) for tensor in tensors), strict=True)


@torch.no_grad()
def _map(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Apply a function to (B, N, C) tokens, a few images at a time."""
    return torch.cat([function(*batch) for batch in _batches(x)])


def after_attention(block: Any, x: Tensor) -> Tensor:
    return _map(lambda x: x + block.ls1(block.attn(block.norm1(x))), x)


def after_mlp(block: Any, x: Tensor) -> Tensor:
    return _map(lambda x: x + block.ls2(block.mlp(block.norm2(x))), x)


def after_blocks(blocks: nn.Sequential, x: Tensor) -> Tensor:
    return _map(blocks, x)


def centred(x: Tensor) -> Tensor:
    """Subtract the mean over the channels, which LayerNorm ignores."""
    return x - x.mean(-1, keepdim=True)


@torch.no_grad()
def init_layer(block: Any, x: Tensor, update: Tensor, grid: Grid) -> None:
    """Set the layer by least squares, so that it gives about ``update``.

    For small logits L, the layer is linear: D diag(w) (1 + L - mean L). Large
    atom weights keep L small. With one centred channel as each atom, the part
    that the weights have in common cancels in D w.
    """
    layer: DicAttn = block.attn.dic_attn
    C, K = layer.dictionary.shape
    _standardise(block.norm1, x)
    size = centred(update).std().clamp(min=1e-8)
    block.ls1.gamma.fill_(size)

    shared = min(C, K)
    channels = torch.arange(C)[:, None] % shared == torch.arange(K) % shared
    # Some of the random values stay, or equal atoms would remain equal.
    layer.dictionary.mul_(0.0 if K == C else 0.1).add_(channels.to(x))
    to_atoms = torch.linalg.pinv(layer.atoms(), rtol=1e-2)
    lengths = layer.dictionary.copy_(centred(layer.atoms().T).T).norm(dim=0)
    if layer.local_conv is not None:
        layer.local_conv.weight.fill_(0.1)
    layer.transform.copy_(torch.eye(K))
    layer.log_scale.zero_()

    def codes(x: Tensor) -> Tensor:
        coder, transform, _ = layer._solve()
        settings = layer.l1, layer.steps, layer._local(x, grid)
        plain = code(block.norm1(x), coder, *settings) @ transform.T
        return plain - plain.mean(1, keepdim=True)

    pairs = ((codes(x), centred(y) / size) for x, y in _batches(x, update))
    slope, bias = ridge_regression(pairs, ridge=1e-2)
    weights = to_atoms @ (bias + _COMMON_WEIGHT)
    weights = weights.clamp(min=_COMMON_WEIGHT / 3 * shared / K)
    transform = to_atoms @ slope.T / weights[:, None]
    # The transform gets a new layer's magnitude, to suit the same rate.
    scale = (transform.square().mean() * K / 2).sqrt().clamp(min=1e-8)
    layer.atom_weights.copy_(weights * lengths)
    layer.transform.copy_(transform / scale)
    layer.log_scale.fill_(scale.log())


def _standardise(norm: nn.LayerNorm, x: Tensor) -> None:
    """Give each channel of the norm's output mean 0 and variance 1."""
    norm.reset_parameters()
    std, mean = torch.std_mean(_map(norm, x), (0, 1))
    norm.weight.copy_(1 / std.clamp(min=1e-3))
    norm.bias.copy_(-mean * norm.weight)


def train_blocks(
    blocks: nn.Sequential,
    x: Tensor,
    target: Tensor,
    steps: int,
    on_step: Callable[[], None],
    norm: Callable[[Tensor], Tensor] = centred,
    lr_mult: float = 1.0,
) -> None:
    """Train consecutive blocks with Adam to map ``x`` to ``target``.

    Output and target are compared after ``norm``, and ``lr_mult`` multiplies
    every learning rate.
    """
    groups = [
        dict(params=[weight], lr=lr_mult * _learning_rate(name, weight))
        for block in blocks
        for name, weight in block.named_parameters()
        if not name.endswith('gamma')
    ]
    optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99), foreach=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: min((step + 1) / 10, 1) * (1 - step / max(steps, 1)),
    )
    size = norm(target[:8]).std().clamp(min=1e-8)
    batch_size = max(_STEP_TOKENS // x.shape[1], 1)
    for _ in range(steps):
        indices = torch.randint(len(x), (batch_size,))
        wanted = norm(target[indices])
        with torch.enable_grad():
            output = blocks(x[indices])
            ((norm(output) - wanted) / size).square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()
        on_step()


def _learning_rate(name: str, weight: Tensor) -> float:
    """A pretrained weight's rate is proportional to its RMS."""
    size = float(weight.detach().square().mean().sqrt())
    return _LEARNING_RATES.get(name, _RELATIVE_RATE * size)


@torch.no_grad()
def correct_mlp(block: Any, x: Tensor, target: Tensor) -> None:
    """Refit the MLP's last layer by least squares, to give ``target``."""
    first, last = copy.deepcopy(block.mlp), block.mlp.fc2
    first.fc2 = nn.Identity()

    def pairs() -> Iterator[tuple[Tensor, Tensor]]:
        for tokens, wanted in _batches(x, target):
            hidden = first(block.norm2(tokens))
            yield hidden, wanted - tokens - block.ls2(last(hidden))

    weight, bias = ridge_regression(pairs(), ridge=3e-2)
    scale = block.ls2.gamma
    # A channel whose scale is near zero could take no correction.
    floor = 0.1 * scale.abs().mean().clamp(min=1e-4)
    raised = torch.where(scale.abs() < floor, floor, scale)
    last.weight.mul_(scale[:, None]).add_(weight.T).div_(raised[:, None])
    last.bias.mul_(scale).add_(bias).div_(raised)
    scale.copy_(raised)


def ridge_regression(
    batches: Iterable[tuple[Tensor, Tensor]], ridge: float
) -> tuple[Tensor, Tensor]:
    """Return the W and b with which ``x @ W + b`` is nearest to ``y``.

    Args:
        batches: Pairs of (..., F) features ``x`` and (..., C) targets ``y``.
            Only their sums are kept, so they need not fit in memory at once.
        ridge: The penalty on W, as a share of the features' mean variance.
    """
    sums: list[Tensor] = []
    count = 0
    for x, y in batches:
        x, y = x.flatten(end_dim=-2), y.flatten(end_dim=-2)
        if not sums:
            # Shifting x to about its mean avoids cancellation in the variance.
            origin = x.mean(0)
        x = x - origin
        products = x.T @ x, x.T @ y, x.sum(0), y.sum(0)
        terms = [t.cpu().double() for t in products]  # MPS has no float64.
        sums = list(map(torch.add, sums, terms)) if sums else terms
        count += len(x)
    xx, xy, mean_x, mean_y = (total / count for total in sums)
    variance = xx - mean_x.outer(mean_x)
    penalty = ridge * variance.diagonal().mean()
    variance.diagonal().add_(penalty.clamp(min=1e-12))
    weight = torch.linalg.solve(variance, xy - mean_x.outer(mean_y))
    bias = mean_y - (mean_x + origin.cpu()) @ weight
    return weight.to(x), bias.to(x)
