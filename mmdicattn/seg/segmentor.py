"""A segmentor that enlarges its class maps once, straight to their size."""

from itertools import chain
from typing import Any

import torch
from mmengine.structures import PixelData
from mmseg.models import segmentors
from mmseg.structures import SegDataSample
from mmseg.utils import OptSampleList, SampleList
from torch import Tensor

from mmdicattn.inference.logits import Logits, slide
from mmdicattn.inference.torch_backend import is_separable
from mmdicattn.io.tiles import Context
from mmdicattn.ops.modes import no_autocast
from mmdicattn.ops.rerouting import faster_products
from mmdicattn.registry import MODELS

from .heads import use_fused_attention
from .losses import fix_losses

# A product's cost for each pixel grows with the coarse map's side. Past this
# side, resizing a single map is cheaper.
_MAX_SIDE = 128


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
    With ``blend=True`` there, overlapping windows fade into each other.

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
        is_ours = type(self.backbone).__module__.startswith('mmdicattn')
        # Ours choose their products themselves, also where they recompute.
        if is_ours or torch.is_grad_enabled():
            return super().extract_feat(inputs)
        with faster_products(inputs):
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
        context, align_corners = Context.of(self.test_cfg), self.align_corners
        if context.window:
            logits = slide(
                lambda x: self._forward(inputs[:, :, x[0], x[1]]),
                *(size, context, align_corners),
            )
        else:
            coarse = self._forward(inputs)
            resize = self.decode_head.predict_by_feat
            if coarse.shape[2] > _MAX_SIDE and not labels_only:
                full = resize(coarse, metas)
                return self.postprocess_result(full, data_samples)
            # An empty batch tells, for free, what size the head would give.
            size = resize(coarse[:0], metas).shape[2:]
            logits = slide(lambda _: coarse, size, context, align_corners)

        with no_autocast(inputs):  # It would round the matrices.
            for index, sample in enumerate(samples):
                one = logits._replace(maps=logits.maps[index : index + 1])
                one = _restored(one, metas[index])
                if labels_only:
                    labels = one.labels()
                else:
                    full, labels = one.full()
                    sample.seg_logits = PixelData(data=full)
                sample.pred_sem_seg = PixelData(data=labels)
        return samples

    def _is_separable(self) -> bool:
        is_known = self.test_cfg.mode in ('whole', 'slide')
        return is_known and self.out_channels > 1 and is_separable(self)


def _restored(logits: Logits, meta: dict[str, Any]) -> Logits:
    """Undo a sample's padding, flip and resizing."""
    left, right, top, bottom = meta.get(
        'img_padding_size', meta.get('padding_size', [0] * 4)
    )
    window = slice(top, -bottom or None), slice(left, -right or None)
    logits = logits.cropped(window)
    if meta.get('flip'):
        direction = meta.get('flip_direction')
        if direction == 'horizontal':
            logits = logits._replace(across=logits.across.flip(1))
        elif direction == 'vertical':
            logits = logits._replace(down=logits.down.flip(1))
        else:
            raise ValueError(
                "flip_direction must be 'horizontal' or 'vertical', got "
                f'{direction!r}.'
            )
    return logits.resized(meta['ori_shape'])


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
