"""The device that ``--device`` names."""

import torch
from mmengine.device import get_device


def choose_device(device: str | None) -> str:
    """Return the device if it works, or by default the best one here."""
    device = device or get_device()
    try:
        torch.empty(0, device=device)
    except (AssertionError, RuntimeError) as error:
        raise ValueError(
            f'The device {device!r} cannot be used ({error}). Try '
            '--device cpu.'
        ) from error
    return device
