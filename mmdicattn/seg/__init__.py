"""What mmdicattn adds to mmseg. Importing this imports mmseg."""

from mmdicattn.io.transforms import LoadCrop, LoadImage, LoadMask, Resize

from .camvid import CamVidDataset
from .dubai import DubaiDataset
from .folder import SegFolder
from .heads import (
    DicAttnHead,
    FCNHead,
    LightHamHead,
    SegformerHead,
    SegmenterMaskTransformerHead,
)
from .losses import CrossEntropyLoss, FocalLoss, LovaszLoss
from .metric import IoUMetric
from .preprocessor import BandPreprocessor
from .pyramid_head import PyramidHead
from .segmentor import EncoderDecoder, SegTTAModel
from .transforms import PackSegInputs, RandomCrop

__all__ = [
    'BandPreprocessor',
    'CamVidDataset',
    'CrossEntropyLoss',
    'DicAttnHead',
    'DubaiDataset',
    'EncoderDecoder',
    'FCNHead',
    'FocalLoss',
    'IoUMetric',
    'LightHamHead',
    'LoadCrop',
    'LoadImage',
    'LoadMask',
    'LovaszLoss',
    'PackSegInputs',
    'PyramidHead',
    'RandomCrop',
    'Resize',
    'SegFolder',
    'SegTTAModel',
    'SegformerHead',
    'SegmenterMaskTransformerHead',
]
