"""A segmentor that enlarges its class maps once, straight to their size."""

import operator
from itertools import chain
from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg.models import segmentors
from mmseg.models.decode_heads.decode_head import BaseDecodeHead
from mmseg.structures import SegDataSample
from mmseg.utils import OptSampleList, SampleList
from torch import Tensor

from mmdicattn.ops.sliding import window_starts
from mmdicattn.registry import MODELS

from .heads import use_fused_attention
from .losses import fix_losses
from .maps import (
    best_class,
    enlarge,
    enlarged_labels,
    resize_matrix,
    resize_rows,
)

# A product's cost for each pixel grows with the coarse map's side. Past this
# side, resizing a single map is cheaper.
_MAX_SIDE = 128
_HEAD_METHODS = ('predict', 'predict_by_feat')
_METHODS = (
    '_forward',
    'inference',
    'slide_inference',
    'whole_inference',
    'encode_decode',
    'postprocess_result',
)


@MODELS.register_module()
class EncoderDecoder(segmentors.EncoderDecoder):
    """mmseg's ``EncoderDecoder``, with the same arguments and predictions.

    mmseg enlarges, pads and adds each window's logits, then averages, crops,
    flips and resizes the sum. Here those steps act on one small matrix for
    each axis, and the two matrices are then applied to the coarse logits.
    With ``labels_only=True`` in ``test_cfg``, predictions have no
    ``seg_logits``, which are then never held at full size. With
    ``box=(height, width)`` there, a pyramid's Dic-Attn layers attend within
    that many pixels around each token, and so take large images in one pass.

    Args:
        channels_last: Keep the weights and the images in that memory format,
            in which most convolutions are faster. Defaults to False.
        fused_attention: Stop mmcv's attention layers from computing the maps
            that they discard, so that torch fuses them. Defaults to False.
    """

    channels_last = False  # The default for old pickles, which lack it.

    def __init__(
        self,
        *args: Any,
        channels_last: bool = False,
        fused_attention: bool = False,
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        fix_losses(self)
        self.channels_last = channels_last
        if channels_last:
            self.to(memory_format=torch.channels_last)
        if fused_attention:
            use_fused_attention(self)
        if box := (self.test_cfg or {}).get('box'):
            if not hasattr(self.backbone, 'set_box'):
                raise ValueError(
                    'test_cfg.box is for DicAttnPyramid. For this backbone, '
                    "use mode='slide'."
                )
            self.backbone.set_box(box)

    @property
    def skips_full_logits(self) -> bool:
        return self.test_cfg.get('labels_only') and self._is_separable()

    def extract_feat(self, inputs: Tensor) -> list[Tensor]:
        if self.channels_last:
            inputs = inputs.contiguous(memory_format=torch.channels_last)
        return super().extract_feat(inputs)

    def val_step(self, data: Any) -> SampleList:
        return [*chain.from_iterable(map(super().val_step, _by_size(data)))]

    def test_step(self, data: Any) -> SampleList:
        return self.val_step(data)

    def predict(
        self, inputs: Tensor, data_samples: OptSampleList = None
    ) -> SampleList:
        if not self._is_separable():
            return super().predict(inputs, data_samples)
        samples = data_samples or [SegDataSample() for _ in inputs]
        size = inputs.shape[2:]
        defaults = dict(img_shape=size, ori_shape=size)
        metas = [defaults | sample.metainfo for sample in samples]

        labels_only = self.test_cfg.get('labels_only', False)
        starts: list[list[int]] = [[0], [0]]
        if self.test_cfg.mode == 'slide':
            window = list(map(min, size, self.test_cfg.crop_size))
            starts = [*map(window_starts, size, window, self.test_cfg.stride)]
            coarse = self._tile_windows(inputs, starts, window)
        else:
            coarse = self._forward(inputs)
            resize = self.decode_head.predict_by_feat
            if coarse.shape[2] > _MAX_SIDE and not labels_only:
                logits = resize(coarse, metas)
                return self.postprocess_result(logits, data_samples)
            # An empty batch tells, for free, what size the head would give.
            window = resize(coarse[:0], metas).shape[2:]

        # Autocast would round the weights, and it knows no meta device.
        device = 'cpu' if inputs.is_meta else inputs.device.type
        with torch.autocast(device, enabled=False):
            coarse = coarse.to(inputs.dtype)
            down, across = (
                self._averaging_matrix(coarse, *axis)
                for axis in zip(coarse.shape[2:], starts, window, strict=True)
            )
            for maps, meta, sample in zip(coarse, metas, samples, strict=True):
                matrices = self._restore(down, across, meta)
                if labels_only:
                    labels = enlarged_labels(maps.detach(), *matrices)
                else:
                    logits = enlarge(maps, *matrices)
                    labels = best_class(logits[None].detach())[1][0]
                    sample.seg_logits = PixelData(data=logits)
                sample.pred_sem_seg = PixelData(data=labels)
        return samples

    def _is_separable(self) -> bool:
        """Whether the methods that ``predict`` bypasses are mmseg's own."""
        cfg = self.test_cfg
        covered = cfg.mode == 'whole' or (
            cfg.mode == 'slide'
            and all(map(operator.le, cfg.stride, cfg.crop_size))
        )
        return (
            covered
            and self.out_channels > 1
            and _inherits(self, segmentors.EncoderDecoder, _METHODS)
            and _inherits(self.decode_head, BaseDecodeHead, _HEAD_METHODS)
        )

    def _tile_windows(
        self, inputs: Tensor, starts: list[list[int]], window: list[int]
    ) -> Tensor:
        """Lay the windows' coarse logits side by side, without overlap."""
        (tops, lefts), (H, W) = starts, window
        rows = []
        for top in tops:
            strip = inputs[:, :, top : top + H]
            tiles = [self._forward(strip[..., x : x + W]) for x in lefts]
            rows.append(torch.cat(tiles, dim=3))
        return torch.cat(rows, dim=2)

    def _averaging_matrix(
        self, like: Tensor, side: int, starts: list[int], window: int
    ) -> Tensor:
        """Return the matrix from one axis of the tiles to the input's."""
        one = resize_matrix(
            side // len(starts), window, self.align_corners, like
        )
        weights = one.new_zeros(len(starts), len(one), starts[-1] + window)
        for block, start in zip(weights, starts, strict=True):
            block[:, start : start + window] = one
        # A column sums to the number of windows that cover its pixel.
        return weights.flatten(0, 1) / weights.sum((0, 1))

    def _restore(
        self, down: Tensor, across: Tensor, meta: dict[str, Any]
    ) -> tuple[Tensor, Tensor]:
        """Make the matrices undo the sample's padding, flip and resizing."""
        left, right, top, bottom = meta.get(
            'img_padding_size', meta.get('padding_size', [0] * 4)
        )
        down = down[:, top : down.shape[1] - bottom]
        across = across[:, left : across.shape[1] - right]
        if meta.get('flip'):
            direction = meta.get('flip_direction')
            if direction == 'horizontal':
                across = across.flip(1)
            elif direction == 'vertical':
                down = down.flip(1)
            else:
                raise ValueError(
                    "flip_direction must be 'horizontal' or 'vertical', got "
                    f'{direction!r}.'
                )
        H, W = meta['ori_shape']
        return (
            resize_rows(down, H, self.align_corners),
            resize_rows(across, W, self.align_corners),
        )


@MODELS.register_module()
class SegTTAModel(segmentors.SegTTAModel):
    """mmseg's ``SegTTAModel``, which turns ``labels_only`` off.

    With one output it averages the probabilities, to which mmseg would apply
    the sigmoid again.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.module.test_cfg['labels_only'] = False

    def merge_preds(self, data_samples_list: list[SampleList]) -> SampleList:
        if self.module.out_channels == 1:
            for sample in chain.from_iterable(data_samples_list):
                sample.seg_logits.data.logit_()
        return super().merge_preds(data_samples_list)


def _by_size(batch: Any) -> list[Any]:
    """Split a batch whose images differ in size, as mmseg refuses it."""
    if len({image.shape for image in batch['inputs']}) < 2:
        return [batch]
    pairs = zip(batch['inputs'], batch['data_samples'], strict=True)
    return [dict(inputs=[x], data_samples=[sample]) for x, sample in pairs]


def _inherits(instance: Any, base: type, methods: tuple[str, ...]) -> bool:
    return all(
        getattr(getattr(instance, name), '__func__', None)
        is getattr(base, name)
        for name in methods
    )
