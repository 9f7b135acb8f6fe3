"""Passing a ViT's token grid to its layers, which only ``local`` needs.

The blocks of mmseg, mmpretrain and timm pass only tokens, so hooks do it.
"""

import threading
from functools import partial
from typing import Any

from torch import Tensor, nn

from mmdicattn.ops.modes import is_compiling

Size = tuple[int, int]


class Grid:
    """The size of the map that a ViT's patch embedding last gave."""

    def __init__(self, num_prefix: int) -> None:
        self.num_prefix = num_prefix
        # Threads may serve images of different sizes with one model. The
        # thread of a GPU's backward pass sees no image, and takes the latest.
        self._thread = threading.local()
        self._latest: Size | None = None

    def watch(self, projection: nn.Module) -> None:
        projection.register_forward_hook(self._record)

    def serve(self, block: nn.Module, layer: nn.Module) -> None:
        layer.register_forward_pre_hook(self._supply)
        block.register_forward_hook(self._restore_for_backward)

    def _get(self) -> Size | None:
        return getattr(self._thread, 'size', self._latest)

    def _set(self, size: Size | None, *_: Tensor) -> None:
        self._thread.size = self._latest = size

    def _record(self, module: nn.Module, args: Any, output: Tensor) -> None:
        self._set((output.shape[-2], output.shape[-1]))

    def _supply(self, layer: nn.Module, args: Any) -> Any:
        if len(args) != 3 or args[1] is not None:  # Not an adapter's call.
            return None
        (x, _, mask), size = args, self._get()
        if size is None or x.shape[1] != self.num_prefix + size[0] * size[1]:
            raise ValueError(
                f'local=True needs every patch, but a block got {x.shape[1]} '
                f'tokens, with {self.num_prefix} expected before a patch grid '
                f'of {size}. Use local=False where tokens are dropped or '
                'added, or do not come from the patch embedding.'
            )
        return x, size, mask

    def _restore_for_backward(
        self, block: nn.Module, args: Any, output: Any
    ) -> None:
        """A checkpointed block runs again, perhaps after another image."""
        if is_compiling():
            return
        if isinstance(output, Tensor) and output.requires_grad:
            output.register_hook(partial(self._set, self._get()))

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles start empty."""
        return type(self), (self.num_prefix,)
