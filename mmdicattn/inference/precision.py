"""Choosing between float32 and bfloat16 for a model's inference."""

from collections.abc import Mapping
from typing import Any

import torch

from mmdicattn.validation import check_choice

from .configs import CLOUDS, type_name
from .spec import ModelSpec

AUTO, FLOAT32, BFLOAT16 = PRECISIONS = 'auto', 'float32', 'bfloat16'
# docs/speed.md shows that bfloat16 leaves these backbones' scores as they are.
_ROBUST_BACKBONES = 'DicAttnPyramid', 'TimmEncoder'


def has_fast_bfloat16(device: str) -> bool:
    if device.startswith('cuda'):
        return torch.cuda.get_device_capability(device) >= (8, 0)
    # torch can emulate it on other processors, but more slowly than float32.
    checks = '_is_avx512_bf16_supported', '_is_amx_tile_supported'
    return device == 'cpu' and any(
        getattr(torch.cpu, x, bool)() for x in checks
    )


def choose_precision(
    asked: str, spec: ModelSpec, model: Mapping[str, Any] | None, device: str
) -> str:
    """Resolve 'auto' for a model's config, or without one for an ONNX file."""
    check_choice('precision', asked, PRECISIONS)
    if model is None or spec.task == CLOUDS:
        if asked == BFLOAT16:
            kind = 'An ONNX file' if model is None else 'A model of clouds'
            raise ValueError(f'{kind} runs in float32. Leave out --precision.')
        return FLOAT32
    if asked != AUTO:
        return asked
    backbone = model.get('backbone')
    is_robust = backbone and type_name(backbone) in _ROBUST_BACKBONES
    # bfloat16 has the 8 bits of a picture, and would round deeper bands.
    is_safe = is_robust and not spec.bands.dtype
    return BFLOAT16 if is_safe and has_fast_bfloat16(device) else FLOAT32
