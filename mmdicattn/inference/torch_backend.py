"""Running a model of mmseg or mmpretrain for the predictor."""

import copy
import warnings
from typing import Any

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import MODELS, DefaultScope
from torch import Tensor, nn
from torch.nn.modules.module import register_module_forward_hook
from torch.utils._pytree import tree_map

from mmdicattn.compat.colours import swaps_channels
from mmdicattn.compat.patching import wrap
from mmdicattn.io.tiles import Context, Shape
from mmdicattn.models.isolation import isolated_eval
from mmdicattn.ops.modes import widen

from .precision import BFLOAT16, FLOAT32

_STATELESS = 'mmcv', 'mmdicattn', 'mmengine', 'timm', 'torch'
_HEAD_METHODS = 'predict', 'predict_by_feat'
_METHODS = (
    '_forward',
    'inference',
    'slide_inference',
    'whole_inference',
    'encode_decode',
    'postprocess_result',
)


class TorchBackend:
    """The ``Backend`` of a model that is built from a config.

    Attributes:
        cfg: That config.
        model: The model, in eval mode.
        precision: That of its products.
    """

    precision = FLOAT32

    def __init__(self, cfg: Config, device: str) -> None:
        settings = cfg.model.copy()
        if 'data_preprocessor' in cfg:
            settings.setdefault('data_preprocessor', cfg.data_preprocessor)
        with DefaultScope.overwrite_default_scope(cfg.default_scope):
            model = build_quietly(settings)
        model.to(device).eval()
        self.cfg, self.model, self._device = cfg, model, torch.device(device)
        self.is_reentrant = _is_reentrant(model)
        self._is_segmenter = hasattr(model, 'decode_head')
        self.slides_itself = self._is_segmenter and not (
            is_separable(model)
            and model.predict.__module__.startswith(('mmseg', 'mmdicattn'))
        )

    def use_bfloat16(self) -> None:
        """Infer under autocast from now on, except in a classifier's head."""
        self.precision = BFLOAT16
        for module in self.model.backbone.modules():
            if type(module) is nn.Linear:  # Else autocast casts on each call.
                module.to(torch.bfloat16)
        if not self._is_segmenter:
            wrap(self.model, 'extract_feat', self._in_precision)

    def _in_precision(self, function: Any, *args: Any, **kwargs: Any) -> Any:
        if self.precision == FLOAT32:
            return function(*args, **kwargs)
        with torch.autocast(self._device.type, torch.bfloat16):
            return tree_map(_widened, function(*args, **kwargs))

    def batch(self, data: Any) -> dict[str, Any]:
        """Pack one prepared image or cloud for the model's preprocessor."""
        # Each library is slow to import, so only the model's own is.
        if self._is_segmenter:
            from mmseg.structures import SegDataSample

            pixels = np.atleast_3d(data).transpose(2, 0, 1).copy()
            inputs = [torch.from_numpy(pixels)]
            return dict(inputs=inputs, data_samples=[SegDataSample()])
        from mmpretrain.datasets import PackInputs

        return dict(inputs=PackInputs.format_input(data)[None])

    def logits(self, pixels: np.ndarray, size: Shape) -> Tensor:
        x = self._normalised(pixels)
        margins = 0, size[1] - x.shape[3], 0, size[0] - x.shape[2]
        if any(margins):
            x = F.pad(x, margins, value=self.model.data_preprocessor.pad_val)
        if not self.slides_itself:
            return self._in_precision(self.model, x, mode='tensor')
        (sample,) = self._in_precision(self.model.predict, x)
        logits = widen(sample.seg_logits.data[None])
        return logits.logit(1e-7) if self.model.out_channels == 1 else logits

    def _normalised(self, pixels: np.ndarray) -> Tensor:
        """Do what mmseg's preprocessor does, with fewer copies."""
        from mmseg.models import SegDataPreProcessor

        preprocessor = self.model.data_preprocessor
        if not _inherits(preprocessor, SegDataPreProcessor, ('forward',)):
            return preprocessor(self.batch(pixels), False)['inputs']
        H, W, bands = pixels.shape
        if bands == 3 and swaps_channels(preprocessor):
            pixels = cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
        # Rows are long enough for vector instructions, and pixels are not.
        rows = torch.tensor(pixels.reshape(H, -1), device=self._device).float()
        if preprocessor._enable_normalize:
            mean, std = (
                x.flatten().expand(W, bands).flatten()
                for x in (preprocessor.mean, preprocessor.std)
            )
            rows.sub_(mean).div_(std)
        x = rows.view(1, H, W, bands).permute(0, 3, 1, 2)
        is_kept = getattr(self.model, 'channels_last', False)
        return x if is_kept else x.contiguous()

    @torch.no_grad()
    def scores(self, data: Any) -> np.ndarray:
        (sample,) = self.model.test_step(self.batch(data))
        return sample.pred_score.cpu().numpy()

    def bytes_per_pixel(self, bands: int, scale: float) -> float:
        return self._in_precision(bytes_per_pixel, self.model, bands, scale)


def build_quietly(settings: Any) -> Any:
    """Build it for one process, and without mmseg's warnings for training."""
    with warnings.catch_warnings():
        warnings.filterwarnings('ignore', module='mmseg')
        return revert_sync_batchnorm(MODELS.build(copy.deepcopy(settings)))


def is_separable(model: Any) -> bool:
    """Whether a segmenter's inference is mmseg's, which ``slide`` equals."""
    from mmseg.models.decode_heads.decode_head import BaseDecodeHead
    from mmseg.models.segmentors import EncoderDecoder

    window, stride, *_ = Context.of(model.test_cfg or {})
    return (
        not (window and np.greater(stride, window).any())
        and _inherits(model, EncoderDecoder, _METHODS)
        and _inherits(model.decode_head, BaseDecodeHead, _HEAD_METHODS)
    )


@torch.no_grad()
def bytes_per_pixel(model: Any, bands: int, scale: float) -> float:
    """Estimate a segmenter's memory for each pixel of a tile, from one crop.

    It counts values, and so gives the same tiles on every device.
    """
    context, largest = Context.of(model.test_cfg), 0
    if not (size := context.window or context.box):
        raise ValueError(
            "Tiles need model.test_cfg to have mode='slide', or a box."
        )

    def note(_: Any, inputs: tuple[Any, ...], output: Any) -> None:
        nonlocal largest
        tensors = (x for x in (*inputs, output) if isinstance(x, Tensor))
        largest = max(largest, sum(x.numel() for x in tensors))

    crop = next(model.parameters()).new_zeros(1, bands, *size)
    with isolated_eval(model), register_module_forward_hook(note):
        if getattr(model, 'skips_full_logits', False):
            logits = model(crop, mode='tensor').numel()
        else:
            meta = dict(img_shape=size, ori_shape=size)
            logits = model.encode_decode(crop, [meta]).numel()
            logits /= min(scale, 1) ** 2  # They are resized to the file's own.
    # A window's activations do not grow with the tile. Skip connections keep
    # about as many values alive as the widest layer reads and writes.
    activations = 0 if context.window else 2 * largest
    return 4 * (3 * logits + activations) / (size[0] * size[1])


def _is_reentrant(model: Any) -> bool:
    """Ours keep nothing on a module during a pass, as others may."""
    backbone = getattr(model, 'backbone', model)
    head = getattr(model, 'decode_head', backbone)
    return {_package(backbone), _package(head)} == {'mmdicattn'} and all(
        _package(x) in _STATELESS and not x._forward_hooks
        for x in backbone.modules()
    )


def _package(instance: object) -> str:
    return type(instance).__module__.partition('.')[0]


def _widened(value: Any) -> Any:
    return widen(value) if isinstance(value, Tensor) else value


def _inherits(instance: Any, base: type, methods: tuple[str, ...]) -> bool:
    return all(
        getattr(getattr(instance, name, None), '__func__', None)
        is getattr(base, name)
        for name in methods
    )
