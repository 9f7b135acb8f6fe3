"""The samples in a host's batch."""

from collections.abc import Mapping
from typing import Any


def samples_of(batch: Any) -> list[Any]:
    found = batch.get('data_samples') if isinstance(batch, Mapping) else None
    samples = list(found or [])
    if samples and isinstance(samples[0], list | tuple):
        return list(samples[0])  # One list for each test-time augmentation.
    return samples


def name_of(sample: Any, key: str = 'img_path') -> str:
    index = getattr(sample, 'sample_idx', '?')
    return str(getattr(sample, key, None) or f'sample {index}')
