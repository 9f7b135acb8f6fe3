"""Choosing the blocks to convert, and fitting them to the source."""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

import torch
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from torch import Tensor, nn

from mmdicattn.models.replace import TimmViT, replace_attention

from .crops import Crops
from .fit_block import (
    after_attention,
    after_blocks,
    after_mlp,
    centred,
    correct_mlp,
    init_layer,
    train_blocks,
)
from .outputs import error_table

Keep = Sequence[int] | Literal['all']
_INIT_TOKENS = 2**15  # This is plenty for a regression on C features.
_MATCH_LR_MULT = 0.05  # Relative to the learning rates of one block's fit.


def kept_blocks(keep: Keep, keep_worst: int, depth: int) -> set[int]:
    """Check the options, and return the indices that ``keep`` names."""
    blocks = range(depth) if keep == 'all' else keep
    if not isinstance(blocks, Collection) or any(
        type(index) is not int or not -depth <= index < depth
        for index in blocks
    ):
        raise ValueError(
            f"--keep takes 'all', or blocks from 0 to {depth - 1}, as the "
            f'backbone has {depth}. Got {keep!r}.'
        )
    chosen = {index % depth for index in blocks}
    if keep_worst and not 0 < keep_worst < depth - len(chosen):
        raise ValueError(
            f'--keep-worst must leave a block to convert, of the '
            f'{depth - len(chosen)} that can be. Got {keep_worst}.'
        )
    return chosen


def convert_blocks(
    source: TimmViT,
    layer_args: Mapping[str, Any],
    keep: set[int],
    keep_worst: int,
    crops: Crops,
    steps: int,
    match_steps: int,
    device: str,
) -> tuple[TimmViT, set[int], list[str]]:
    """Return the fitted backbone, its kept blocks and the report's lines."""
    source, depth = source.to(device), len(source.vit.blocks)

    def swapped(keep: Collection[int]) -> TimmViT:
        model = copy.deepcopy(source)
        return replace_attention(model, keep=keep, **layer_args)

    columns = *Progress.get_default_columns(), TimeElapsedColumn()
    with Progress(*columns, console=Console(stderr=True)) as bar:
        measured = _errors_alone(source.vit, swapped(()).vit, crops)
        alone = list(bar.track(measured, depth, description='Measuring'))
        ranked = sorted(set(range(depth)) - keep, key=lambda i: -alone[i])
        keep = keep | set(ranked[:keep_worst])
        backbone = swapped(keep)

        task = bar.add_task('Fitting', total=depth * (steps + 1))
        advance = partial(bar.advance, task)
        so_far: list[float] = []

        def report(error: float) -> None:
            bar.console.print(f'Block {len(so_far)}: {error:.1%} error so far')
            so_far.append(error)
            bar.update(task, completed=len(so_far) * (steps + 1))

        target = _fit_blocks(
            source.vit, backbone.vit, keep, crops, steps, advance, report
        )
        lines = [crops.description, *error_table(keep, alone, so_far)]

        if match_steps:
            task = bar.add_task('Matching', total=match_steps)
            advance = partial(bar.advance, task)
            before, after = _match_features(
                backbone.vit, keep, crops, target, match_steps, advance
            )
            lines.append(
                f'Matching end to end took the error of the final features '
                f'from {before:.1%} to {after:.1%}.'
            )
    return backbone, keep, lines


@torch.no_grad()
def _errors_alone(source: Any, vit: Any, crops: Crops) -> Iterator[float]:
    """Yield the error of each block, were it the only one converted.

    This is a quick estimate, from the two regressions on a few crops.
    """
    count = max(_INIT_TOKENS // 2 // source.pos_embed.shape[1], 8)
    images = crops.fit[:count]
    x = _embed(vit, torch.cat([images, crops.held_out]))
    fit, held_out = slice(len(images)), slice(len(images), None)
    for index, original in enumerate(source.blocks):
        middle = after_attention(original, x)
        target = after_mlp(original, middle)
        block = vit.blocks[index]
        init_layer(
            block, x[fit], middle[fit] - x[fit], vit.patch_embed.grid_size
        )
        middle = after_attention(block, x)
        correct_mlp(block, middle[fit], target[fit])
        output = after_mlp(block, middle[held_out])
        yield _error(output, target[held_out], vit, index)
        x = target


@torch.no_grad()
def _fit_blocks(
    source: Any,
    vit: Any,
    keep: Collection[int],
    crops: Crops,
    steps: int,
    on_step: Callable[[], None],
    on_block: Callable[[float], None],
) -> Tensor:
    """Convert the blocks in place, and return the source's last tokens.

    A block's input comes from the converted blocks and its target from the
    source, so it also corrects earlier errors. Kept blocks are trained too.
    After each block, ``on_block`` gets the error so far.
    """
    target = _embed(vit, torch.cat([crops.fit, crops.held_out]))
    x, count = target, len(crops.fit)
    fit, held_out = slice(count), slice(count, None)
    subset = slice(min(max(_INIT_TOKENS // x.shape[1], 8), count))
    for index, original in enumerate(source.blocks):
        block, is_exact = vit.blocks[index], x is target and index in keep
        middle = after_attention(original, target)
        target = after_mlp(original, middle)
        if is_exact:
            x = target
            on_block(0.0)
            continue
        if index not in keep:
            grid = vit.patch_embed.grid_size
            init_layer(block, x[subset], middle[subset] - x[subset], grid)
        train_blocks(nn.Sequential(block), x[fit], target[fit], steps, on_step)
        middle = after_attention(block, x)
        correct_mlp(block, middle[fit], target[fit])
        x = after_mlp(block, middle)
        on_block(_error(x[held_out], target[held_out], vit, index))
    return target


@torch.no_grad()
def _match_features(
    vit: Any,
    keep: Collection[int],
    crops: Crops,
    target: Tensor,
    steps: int,
    on_step: Callable[[], None],
) -> tuple[float, float]:
    """Train the blocks together to give the source's last tokens, ``target``.

    Returns:
        The error of the final features, before and after the training.
    """
    blocks, norm, count = vit.blocks, vit.norm, len(crops.fit)
    first = min(set(range(len(blocks))) - set(keep))
    x = _embed(vit, torch.cat([crops.fit, crops.held_out]))
    x, trained = after_blocks(blocks[:first], x), blocks[first:]

    def error() -> float:
        output = norm(after_blocks(trained, x[count:]))
        return _error(output, norm(target[count:]), vit, len(blocks) - 1)

    before, pairs = error(), (x[:count], target[:count])
    train_blocks(trained, *pairs, steps, on_step, norm, _MATCH_LR_MULT)
    return before, error()


def _embed(vit: Any, images: Tensor) -> Tensor:
    """Return the first block's input. This also tells the layers the grid."""
    parts = []
    for batch in images.split(8):
        x = vit.patch_embed(batch.to(vit.pos_embed.device))
        parts.append(vit.norm_pre(vit._pos_embed(x)))
    return torch.cat(parts)


def _error(output: Tensor, target: Tensor, vit: Any, index: int) -> float:
    """Return the patch tokens' squared error over the target's variance.

    Each token is scaled to unit length first, as the next LayerNorm will do,
    or a few outliers would decide the figure.
    """
    output, target = (
        nn.functional.normalize(centred(x[:, vit.num_prefix_tokens :]), dim=-1)
        for x in (output, target)
    )
    variance = target.var((0, 1), correction=0).mean().clamp(min=1e-12)
    error = float((output - target).square().mean() / variance)
    if not math.isfinite(error):
        raise ValueError(
            f'The fit of block {index} gave NaN or infinity. Check the '
            "config's mean and std, and the source's weights."
        )
    return error
