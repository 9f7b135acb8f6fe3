"""The network that is traced for ONNX, and the metadata that describes it."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from mmdicattn.compat.colours import swaps_channels
from mmdicattn.inference.configs import SEGMENTATION, type_name
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.inference.torch_backend import bytes_per_pixel
from mmdicattn.models.stems import pad_to_multiple

Metadata = dict[str, Any]
Size = tuple[int, int]


class Network(nn.Module):
    """The model with its normalising and padding, traceable at any size."""

    def __init__(self, model: Any, spec: ModelSpec) -> None:
        super().__init__()
        self.model, self.spec = model, spec
        self.reverses = is_bgr(spec) != swaps_channels(model.data_preprocessor)

    def forward(self, pixels: Tensor) -> tuple[Tensor, ...]:
        """Take (B, H, W, bands) floats, in RGB order if they are colours.

        Return the logits, and for a segmenter also the coarse ones.
        """
        preprocessor = self.model.data_preprocessor
        x = pixels.permute(0, 3, 1, 2)
        if self.reverses:
            x = x.flip(1)
        if hasattr(preprocessor, 'mean'):
            x = (x - preprocessor.mean) / preprocessor.std
        if self.spec.task == SEGMENTATION:
            return self._segment(x, preprocessor.pad_val)
        if (divisor := getattr(preprocessor, 'pad_size_divisor', 1)) > 1:
            x = pad_to_multiple(x, divisor, preprocessor.pad_value)
        return (self.model(x, mode='tensor'),)

    def padding_pixel(self) -> list[float]:
        """Return the input that a segmenter normalises to its padding."""
        preprocessor = self.model.data_preprocessor
        pixel = torch.full([self.spec.bands.channels], preprocessor.pad_val)
        if hasattr(preprocessor, 'mean'):
            pixel = (
                pixel * preprocessor.std.ravel() + preprocessor.mean.ravel()
            )
        return (pixel.flip(0) if self.reverses else pixel).float().tolist()

    def _segment(self, x: Tensor, fill: float) -> tuple[Tensor, Tensor]:
        padding, (H, W) = self.spec.padding, x.shape[2:]
        if min_size := padding.get('size'):
            below = torch.sym_max(H, min_size[0]) - H
            right = torch.sym_max(W, min_size[1]) - W
            x = F.pad(x, (0, right, 0, below), value=fill)
        elif divisor := padding.get('size_divisor'):
            x = pad_to_multiple(x, divisor, fill)
        logits = F.interpolate(
            coarse := self.model(x, mode='tensor'),
            x.shape[2:],
            mode='bilinear',
            align_corners=self.spec.align_corners,
        )
        if padding:
            logits = F.pad(logits, (0, W - x.shape[3], 0, H - x.shape[2]))
        return logits, coarse


def is_bgr(spec: ModelSpec) -> bool:
    """Whether the model's pipeline has the reverse of the graph's channels."""
    return not (spec.bands.dtype or spec.is_rgb)


def dataset_facts(spec: ModelSpec) -> dict[str, Any]:
    """Return what OpenMMLab and the spec know as a ``dataset_meta``."""
    facts = dict(
        classes=[*spec.classes],
        palette=spec.palette,
        image_sizes=spec.image_sizes,
        mask_encoding=spec.encoding,
    )
    return {key: value for key, value in facts.items() if value is not None}


def check_exportable(model: Any, spec: ModelSpec) -> None:
    if not (hasattr(model, 'decode_head') or hasattr(model, 'head')):
        raise ValueError(
            'Only segmenters and classifiers can be written as ONNX, and '
            f'this model is a {type(model).__name__}.'
        )
    bands = spec.bands.channels
    if (channels := getattr(model.backbone, 'in_channels', bands)) != bands:
        raise ValueError(
            f'The pipeline reads {bands} bands, but in_channels is '
            f'{channels}. Give mmdicattn.LoadImage a dtype and a fill.'
        )
    if 'Normalize' in map(type_name, spec.steps):
        raise ValueError(
            'The test pipeline has a Normalize step, but the graph takes '
            'plain pixels. Move its mean and std to model.data_preprocessor.'
        )
    # mmseg pads the image, and the network would pad each window.
    window = tuple(spec.context.window or ())
    if window and spec.padded(window) != window:
        raise ValueError(
            'model.data_preprocessor.test_cfg would pad a full window of '
            f'{window}, so tiling could not give the same prediction. Make '
            'its size equal test_cfg.crop_size, or its size_divisor divide it.'
        )


def collect_metadata(model: Any, spec: ModelSpec, is_whole: bool) -> Metadata:
    """A whole graph does its own resizing and sliding, and leaves none."""
    steps = [{**x, 'type': type_name(x)} for x in spec.steps]
    metadata: Metadata = dict(
        dataset_facts(spec),
        task=spec.task,
        preprocess=[] if is_whole else steps,
    )
    if spec.task == SEGMENTATION:
        window, stride, _, box = spec.context
        metadata.update(
            window=None if is_whole else window,
            stride=None if is_whole else stride,
            size_divisor=spec.padding.get('size_divisor') or 1,
            align_corners=spec.align_corners,
            threshold=spec.threshold,
        )
        if window or box:
            bands = spec.bands.channels
            metadata.update(model_bytes=bytes_per_pixel(model, bands, 1))
    return metadata


def usage_notes(metadata: Metadata) -> list[str]:
    """Say in words what the graph leaves to its caller."""
    steps: Sequence[Mapping[str, Any]] = metadata['preprocess']
    notes = []
    for step in steps:
        settings = (f'{k}={v!r}' for k, v in step.items() if k != 'type')
        notes.append(f'First apply {step["type"]}({", ".join(settings)}).')
    if metadata.get('window'):
        notes.append(
            'Then run it on {}x{} windows at a stride of {}x{}, and average '
            'the logits.'.format(*metadata['window'], *metadata['stride'])
        )
    if notes:
        notes.append('`mmdicattn predict` and `mmdicattn.load` do that.')
    return notes
