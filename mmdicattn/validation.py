"""Checks of arguments, inputs and the version of torch."""

import math
from collections.abc import Iterable, Sequence
from importlib.util import find_spec
from numbers import Integral, Real

import torch
from torch import Tensor


def has_torch(version: str) -> bool:
    """Whether torch is any build of ``version``, or later."""
    return torch.__version__ >= f'{version}.0.dev0'


def require_torch(version: str, feature: str) -> None:
    if not has_torch(version):
        raise ValueError(
            f'{feature} needs torch {version} or later, and this is torch '
            f'{torch.__version__}. Run it in an environment with a newer one.'
        )


def require_packages(feature: str, *names: str) -> None:
    if missing := [name for name in names if find_spec(name) is None]:
        raise ValueError(
            f'{feature} needs {", ".join(missing)}. Run: pip install '
            + ' '.join(names)
        )


def is_finite(value: object) -> bool:
    return isinstance(value, Real) and math.isfinite(value)


def check_counts(**counts: object) -> None:
    for name, value in counts.items():
        if not isinstance(value, Integral) or value is True or value < 1:
            raise ValueError(
                f'{name} must be a positive integer, got {value!r}.'
            )


def check_choice(name: str, value: object, choices: Iterable[object]) -> None:
    if value not in (listed := list(choices)):
        raise ValueError(f'{name} must be one of {listed}, got {value!r}.')


def check_flags(**flags: object) -> None:
    for name, value in flags.items():
        if value not in (True, False):
            raise ValueError(f'{name} must be True or False, got {value!r}.')


def valid_tokens(x: Tensor, embed_dims: int, mask: Tensor | None) -> Tensor:
    """Check a mixer's input, and return it with its padding set to zero."""
    if x.ndim != 3 or x.shape[2] != embed_dims or x.shape[1] == 0:
        raise ValueError(
            f'Expected tokens of shape (B, N, {embed_dims}) with N > 0, as '
            f'embed_dims={embed_dims}, but got {tuple(x.shape)}. Flatten a '
            '(B, C, H, W) map with x.flatten(2).transpose(1, 2).'
        )
    if mask is None:
        return x
    if mask.dtype != torch.bool or mask.shape != x.shape[:2]:
        raise ValueError(
            f'mask must be a bool tensor of shape {tuple(x.shape[:2])}, True '
            f'where a token is valid, but got {mask.dtype} of shape '
            f'{tuple(mask.shape)}.'
        )
    return zero_padding(x, mask)


def zero_padding(x: Tensor, mask: Tensor | None) -> Tensor:
    # Filled, not multiplied: padding may hold NaN.
    return x if mask is None else x.masked_fill(~mask[..., None], 0)


def check_grid(
    hw_shape: tuple[int, int] | None, num_tokens: int, needed_by: str
) -> tuple[int, int]:
    """Return the grid (H, W) that the last H x W tokens form."""
    if hw_shape is None:
        raise ValueError(
            f'{needed_by} works on the token grid: pass hw_shape=(H, W).'
        )
    if (
        len(hw_shape) != 2
        or min(hw_shape) < 1
        or hw_shape[0] * hw_shape[1] > num_tokens
    ):
        raise ValueError(
            f'hw_shape must be (H, W) with 0 < H * W <= {num_tokens}, the '
            f'number of tokens, got {tuple(hw_shape)}.'
        )
    return hw_shape[0], hw_shape[1]


def check_images(images: Tensor, in_channels: int) -> None:
    if images.ndim != 4 or images.shape[1] != in_channels:
        raise ValueError(
            f'Expected images of shape (B, {in_channels}, H, W), as '
            f'in_channels={in_channels}, got {tuple(images.shape)}.'
        )


def check_indices(
    indices: int | Sequence[int], count: int, unit: str
) -> list[int]:
    """Return ``out_indices`` in order, and counted from 0."""
    listed = indices if isinstance(indices, Sequence) else [indices]
    if not listed or any(not -count <= index < count for index in listed):
        raise ValueError(
            f'out_indices must name {unit} from {-count} to {count - 1}, as '
            f'there are {count}, got {indices!r}.'
        )
    return sorted({index % count for index in listed})


def check_drop_path(rate: float) -> None:
    if not 0 <= rate < 1:
        raise ValueError(f'drop_path_rate must be in [0, 1), got {rate}.')
