"""What mmdicattn adds to mmseg. Importing this imports mmseg."""

from ._camvid import CamVidDataset
from ._crop import RandomCrop
from ._dic_attn_head import DicAttnHead
from ._heads import FCNHead, SegmenterMaskTransformerHead
from ._segmentor import EncoderDecoder

__all__ = [
    'CamVidDataset',
    'DicAttnHead',
    'EncoderDecoder',
    'FCNHead',
    'RandomCrop',
    'SegmenterMaskTransformerHead',
]
