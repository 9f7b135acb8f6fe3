"""Checks that the backbones share."""

from torch import Tensor


def check_images(images: Tensor, in_channels: int) -> None:
    if images.ndim != 4 or images.shape[1] != in_channels:
        raise ValueError(
            f'Expected images of shape (B, {in_channels}, H, W), as '
            f'in_channels={in_channels}, got {tuple(images.shape)}.'
        )


def check_drop_path(rate: float) -> None:
    if not 0 <= rate < 1:
        raise ValueError(f'drop_path_rate must be in [0, 1), got {rate}.')
