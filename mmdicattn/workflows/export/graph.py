"""The module that is traced for ONNX, and the metadata that describes it."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdicattn.compat.colours import swaps_channels
from mmdicattn.engine.tiled_loops import model_bytes
from mmdicattn.models.stems import pad_to_multiple
from mmdicattn.runtime.pipelines import outputs_rgb, type_name
from mmdicattn.runtime.predictor import Predictor

Metadata = dict[str, Any]
Size = tuple[int, int]

# The graph's input replaces these steps of a test pipeline.
_SKIPPED = ('Load', 'Pack', 'FileToRGB')


class Graph(nn.Module):
    """The model with its preprocessing, traceable at a dynamic size."""

    def __init__(self, predictor: Predictor) -> None:
        super().__init__()
        self.model = predictor.model
        swaps = swaps_channels(self.model.data_preprocessor)
        self.reverses = is_bgr(predictor) != swaps

    def forward(self, pixels: Tensor) -> Tensor:
        preprocessor = self.model.data_preprocessor
        x = pixels.float().permute(0, 3, 1, 2)
        if self.reverses:
            x = x.flip(1)
        if hasattr(preprocessor, 'mean'):
            x = (x - preprocessor.mean) / preprocessor.std
        if has_decode_head(self.model):
            return self._segment(x)
        if (divisor := getattr(preprocessor, 'pad_size_divisor', 1)) > 1:
            x = pad_to_multiple(x, divisor, preprocessor.pad_value)
        return self.model(x, mode='tensor')

    def _segment(self, x: Tensor) -> Tensor:
        preprocessor = self.model.data_preprocessor
        padding, (H, W) = _padding_config(self.model), x.shape[2:]
        if min_size := padding.get('size'):
            below = torch.sym_max(H, min_size[0]) - H
            right = torch.sym_max(W, min_size[1]) - W
            x = F.pad(x, (0, right, 0, below), value=preprocessor.pad_val)
        elif divisor := padding.get('size_divisor'):
            x = pad_to_multiple(x, divisor, preprocessor.pad_val)
        logits = F.interpolate(
            self.model(x, mode='tensor'),
            x.shape[2:],
            mode='bilinear',
            align_corners=self.model.align_corners,
        )
        if not padding:
            return logits
        return F.pad(logits, (0, W - x.shape[3], 0, H - x.shape[2]))


def is_bgr(predictor: Predictor) -> bool:
    """Whether the pipeline's channels are the reverse of the graph's."""
    return not (predictor.reading.dtype or outputs_rgb(predictor.dataset))


def has_decode_head(model: nn.Module) -> bool:
    return hasattr(model, 'decode_head')


def _padding_config(segmentor: Any) -> dict[str, Any]:
    """Return the ``size`` or ``size_divisor`` to pad test images to."""
    return getattr(segmentor.data_preprocessor, 'test_cfg', None) or {}


def dataset_facts(predictor: Predictor) -> dict[str, Any]:
    """Return what ``predict`` needs to know of the data, in plain types."""
    keys = 'classes', 'palette', 'image_size', 'mask_encoding'
    return {
        key: np.asarray(predictor.metainfo[key]).tolist()
        for key in keys
        if predictor.metainfo.get(key) is not None
    }


def collect_metadata(predictor: Predictor) -> Metadata:
    model = predictor.model
    if not (has_decode_head(model) or hasattr(model, 'head')):
        raise ValueError(
            'Only segmenters and classifiers can be written as ONNX, and '
            f'this model is a {type(model).__name__}.'
        )
    reading = predictor.reading
    channels = getattr(model.backbone, 'in_channels', reading.channels)
    if channels != reading.channels:
        raise ValueError(
            f'The pipeline reads {reading.channels} bands, but in_channels is '
            f'{channels}. Give mmdicattn.LoadImage a dtype and a fill.'
        )
    metadata: Metadata = dict(
        task='segmentation' if has_decode_head(model) else 'classification',
        **dataset_facts(predictor),
        preprocess=_remaining_steps(predictor),
    )
    if settings := {k: v for k, v in vars(reading).items() if v}:
        metadata.update(reading=settings)
    if has_decode_head(model):
        is_sliding = model.test_cfg.get('mode') == 'slide'
        padding = _padding_config(model)
        metadata.update(
            window=list(model.test_cfg['crop_size']) if is_sliding else None,
            stride=list(model.test_cfg['stride']) if is_sliding else None,
            size_divisor=padding.get('size_divisor') or 1,
            align_corners=model.align_corners,
        )
        if predictor.scale:
            metadata.update(scale=predictor.scale)
        if box := model.test_cfg.get('box'):
            metadata.update(box=list(box))
        if box or is_sliding:
            metadata.update(
                model_bytes=model_bytes(model, reading.channels, 1)
            )
        if model.out_channels == 1:
            metadata.update(threshold=model.decode_head.threshold)
        _check_windows(metadata, padding.get('size'))
    return metadata


def _remaining_steps(predictor: Predictor) -> list[dict[str, Any]]:
    steps = [{**x, 'type': type_name(x)} for x in predictor.dataset.pipeline]
    if any(step['type'] == 'Normalize' for step in steps):
        raise ValueError(
            'The test pipeline has a Normalize step, but the graph takes '
            'plain pixels. Move its mean and std to model.data_preprocessor.'
        )
    return [step for step in steps if not step['type'].startswith(_SKIPPED)]


def _check_windows(metadata: Metadata, min_size: Size | None) -> None:
    """Refuse padded windows: mmseg pads the image, the graph each window."""
    if (window := metadata['window']) is None:
        return
    uneven = any(side % metadata['size_divisor'] for side in window)
    if uneven or list(min_size or window) != window:
        raise ValueError(
            'model.data_preprocessor.test_cfg would pad a full window of '
            f'{window}, so tiling could not give the same prediction. Make '
            'its size equal test_cfg.crop_size, or its size_divisor divide it.'
        )


def usage_notes(metadata: Metadata) -> list[str]:
    """Say in words what the graph leaves to its caller."""
    notes = []
    for step in metadata['preprocess']:
        settings = (f'{k}={v!r}' for k, v in step.items() if k != 'type')
        notes.append(f'First apply {step["type"]}({", ".join(settings)}).')
    if metadata.get('window'):
        notes.append(
            'The config slides {}x{} windows at a stride of {}x{}, but the '
            'graph makes one pass over its input. For the same prediction, '
            'use `mmdicattn predict`, or run it on each window and average '
            'the logits, as docs/export.md shows.'.format(
                *metadata['window'], *metadata['stride']
            )
        )
    return notes
