"""What mmdicattn adds to mmseg. Importing this imports mmseg."""

from .._data.transforms import LoadImage, LoadMask
from ._camvid import CamVidDataset
from ._crop import RandomCrop
from ._dic_attn_head import DicAttnHead
from ._folder import SegFolder
from ._heads import FCNHead, SegmenterMaskTransformerHead
from ._segmentor import EncoderDecoder

__all__ = [
    'CamVidDataset',
    'DicAttnHead',
    'EncoderDecoder',
    'FCNHead',
    'LoadImage',
    'LoadMask',
    'RandomCrop',
    'SegFolder',
    'SegmenterMaskTransformerHead',
]
