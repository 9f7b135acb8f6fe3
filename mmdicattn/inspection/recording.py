"""Finding a model's token mixers, and recording what passes through them."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from mmdicattn.layers import DicAttn, DicAttn2d, SelfAttention
from mmdicattn.models.replace.recognition import find_patch_projection
from mmdicattn.models.replace.windows import (
    SwinDicAttn,
    TimmSwinDicAttn,
    mix_windows,
)
from mmdicattn.peers import OffsetAttention

Size = tuple[int, int]


class Mixer(NamedTuple):
    """A token mixer, and the modules around it."""

    name: str
    layer: DicAttn | SelfAttention | OffsetAttention
    adapter: nn.Module  # What the block calls, often the layer itself.
    block: nn.Module  # Its input is the residual stream.

    @property
    def kind(self) -> str:
        if isinstance(self.layer, DicAttn):
            return 'Dic-Attn'
        is_offset = isinstance(self.layer, OffsetAttention)
        return 'offset attention' if is_offset else 'self-attention'

    def apply_layer_scale(self, output: Tensor) -> Tensor:
        for owner in (self.adapter, self.block):
            for name in ('gamma1', 'ls1'):
                if isinstance(scale := getattr(owner, name, None), nn.Module):
                    return scale(output)
        return output


class Call(NamedTuple):
    """One forward pass of a mixer. In Swin, B counts the image's windows."""

    mixer: Mixer
    x: Tensor  # (B, N, C)
    hw_shape: Size | None
    mask: Tensor | None
    output: Tensor
    stream: Any  # The block's input.
    patch_index: Tensor  # (H, W) indices into the B x N tokens.

    def on_grid(self, values: Tensor) -> Tensor:
        """Map (B, N, ...) to (H, W, ...), without class tokens or padding."""
        return values.flatten(0, 1)[self.patch_index]


def find_mixers(model: nn.Module) -> list[Mixer]:
    mixers = [
        _mixer_at(model, path, layer)
        for path, layer in model.named_modules()
        if isinstance(layer, DicAttn | SelfAttention | OffsetAttention)
    ]
    if not mixers:
        raise ValueError(
            'There is nothing to inspect: the model has no mmdicattn.DicAttn, '
            "SelfAttention or OffsetAttention layer. Another library's "
            'attention and the other peers are not drawn.'
        )
    return mixers


def _mixer_at(model: nn.Module, path: str, layer: Any) -> Mixer:
    parts = path.removesuffix('.dic_attn').split('.')
    name = '.'.join(parts).removeprefix('backbone.').removesuffix('.attn')
    *parents, adapter = (
        model.get_submodule('.'.join(parts[:depth]))
        for depth in range(len(parts) + 1)
    )
    if isinstance(adapter, DicAttn2d):
        return Mixer(name, layer, adapter, adapter.norm)
    blocks = [m for m in parents if not isinstance(m, nn.ModuleList)]
    return Mixer(name, layer, adapter, blocks[-1])


@contextmanager
def record_calls(
    model: nn.Module, mixers: Sequence[Mixer], grid: Size | None = None
) -> Iterator[list[Call]]:
    """Yield a list that gains a call whenever one of the mixers runs.

    A mixer that is given no ``hw_shape`` takes the grid of the patch
    embedding, or ``grid`` if the model has none.
    """
    calls: list[Call] = []
    inputs: dict[nn.Module, list[Any]] = {}

    def save_inputs(module: nn.Module, args: Any, kwargs: Any) -> None:
        inputs[module] = [*args, *kwargs.values()]

    def save_grid(module: nn.Module, args: Any, output: Any) -> None:
        nonlocal grid
        grid = output.shape[-2:]

    def save_call(mixer: Mixer, _: Any, args: Any, kw: Any, y: Any) -> None:
        names = 'x', 'hw_shape', 'mask'
        given = dict(zip(names, args, strict=False)) | kw
        x, size, mask = map(given.get, names)
        adapter_args = inputs[mixer.adapter]
        index = _patch_index(mixer, x, size or grid, mask, adapter_args)
        stream = inputs.get(mixer.block, [None])[0]
        calls.append(Call(mixer, x, size, mask, y, stream, index))

    with ExitStack() as hooks:
        add = hooks.enter_context
        for module in model.modules():
            if found := find_patch_projection(module):
                add(found[0].register_forward_hook(save_grid))
        for mixer in mixers:
            for m in (mixer.block, mixer.adapter):
                add(m.register_forward_pre_hook(save_inputs, with_kwargs=True))
            save = partial(save_call, mixer)
            add(mixer.layer.register_forward_hook(save, with_kwargs=True))
        yield calls


def _patch_index(
    mixer: Mixer, x: Any, grid: Any, mask: Any, adapter_args: Any
) -> Tensor:
    B, N, _ = x.shape
    index = torch.arange(B * N, device=x.device)
    if isinstance(mixer.adapter, SwinDicAttn | TimmSwinDicAttn):
        is_timm = isinstance(mixer.adapter, TimmSwinDicAttn)
        H, W = adapter_args[0].shape[1:3] if is_timm else adapter_args[1]
        # The padding of the first window gives the shift.
        top, left = mask[0].view(grid).nonzero()[0].tolist()
        # Merge the windows of a stand-in layer that outputs token indices.
        layer: Any = lambda *_: index.view(B, N, 1)  # noqa: E731
        blank = index.new_zeros(1, H, W, 1)
        return mix_windows(layer, blank, grid, (-top, -left))[0, ..., 0]
    if grid is None or B != 1 or grid[0] * grid[1] > N:
        raise ValueError(
            f'The tokens of {mixer.name} cannot be laid over the image. Its '
            'caller must pass all the patches at once, with their hw_shape.'
        )
    return index[N - grid[0] * grid[1] :].view(*grid)
