"""Choosing a pretrained encoder's maps, and the size of its inputs."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdicattn.io.raster import ReadOptions
from mmdicattn.models.encoder import MEAN, STD
from mmdicattn.models.encoder.network import read_layout
from mmdicattn.models.encoder.source import fetch_weights, find_source

from .plans import ENCODER, ModelPlan

DEFAULT = 'vit_small_patch14_dinov2.lvd142m'
_CROP = 224
_SIDE = 512  # The encoder sees a short side of at most this.
_MAX_ZOOM = 1.5
_VIT_LR, _OTHER_LR = 2e-5, 2e-4


def named_encoder(name: str) -> dict[str, Any]:
    """Return a backbone's settings, which name one commit of its weights."""
    source = find_source(name)
    fetch_weights(source)  # Here the user sees it, and no timing includes it.
    return dict(
        type=ENCODER, **{k: v for k, v in source._asdict().items() if v}
    )


def local_files(name: str | Path | None) -> list[Path]:
    """List the files of an encoder that is a folder."""
    folder = Path(str(name).removeprefix('local-dir:')).expanduser()
    return [x for x in folder.glob('*') if x.is_file()] if name else []


def plan_encoder(
    encoder: Mapping[str, Any],
    size: tuple[int, int],
    crop: int | None,
    segments: bool,
    bands: ReadOptions,
    is_scaled: bool,
) -> ModelPlan:
    """``size`` is the images' median short side and long side."""
    layout = read_layout(encoder['model_name'], encoder.get('model_args', {}))
    backbone, aspect = dict(encoder), max(math.ceil(size[1] / size[0]), 4)
    statistics = dict(
        mean=encoder.get('mean', MEAN), std=encoder.get('std', STD)
    )
    lr = _VIT_LR if len({*layout.strides}) == 1 else _OTHER_LR
    if bands.dtype:
        backbone.update(mean=None, std=None)
    if not segments:
        crop = crop or _CROP
        backbone.update(pooled=True)
        widths = [layout.pooled_width]
        return ModelPlan(
            *(backbone, widths, crop, crop, aspect, statistics, 'encoder'),
            is_pooled=True,
            encoder_lr=lr,
        )

    indices = layout.indices(encoder.get('out_indices'))
    crop = crop or (_CROP if is_scaled else min(_CROP, size[0]))
    side = max(min(size[0], _SIDE), crop)
    # A crop of small images still gets as many tokens as any other.
    zoom = 1 if is_scaled else max(min(_SIDE / side, _MAX_ZOOM), 1)
    stride = layout.strides[indices[-1]]
    tokens = max(round(max(crop * zoom, _CROP) / stride), 1)
    zoom = min(round(tokens * stride / crop, 2), 16)
    backbone.update(out_indices=tuple(indices), with_image=True, zoom=zoom)
    widths = [bands.channels, *(layout.widths[index] for index in indices)]
    return ModelPlan(
        *(backbone, widths, crop, side, aspect, statistics, 'encoder'),
        strides=[layout.strides[index] for index in indices],
        encoder_lr=lr,
    )
