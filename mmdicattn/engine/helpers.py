"""What the hooks share: access to a Runner's model and batches."""

from collections.abc import Mapping
from typing import Any

from mmengine.model import BaseTTAModel, is_model_wrapper
from mmengine.runner import Runner
from torch import nn

from mmdicattn.validation import is_finite


def samples_of(batch: Any) -> list[Any]:
    """Return the data samples of a batch."""
    found = batch.get('data_samples') if isinstance(batch, Mapping) else None
    samples = list(found or [])
    if samples and isinstance(samples[0], list | tuple):
        return list(samples[0])  # One list for each test-time augmentation.
    return samples


def name_of(sample: Any, key: str = 'img_path') -> str:
    """Name a data sample by its file, or else by its index."""
    index = getattr(sample, 'sample_idx', '?')
    return str(getattr(sample, key, None) or f'sample {index}')


def unwrap_model(runner: Runner) -> Any:
    """Return the model without its distributed wrapper."""
    model = runner.model
    return model.module if is_model_wrapper(model) else model


def checkpointed_model(runner: Runner) -> nn.Module:
    """Also remove the wrapper for test-time augmentation."""
    model = unwrap_model(runner)
    return model.module if isinstance(model, BaseTTAModel) else model


def check_loss_weight(weight: float) -> None:
    if not (is_finite(weight) and weight >= 0):
        raise ValueError(f'weight must be a number >= 0, got {weight!r}.')
