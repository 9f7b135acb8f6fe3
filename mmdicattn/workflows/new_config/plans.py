"""The three records from which a config is written."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from mmdicattn.io.encoding import Encoding
from mmdicattn.io.folders import Rule, Split
from mmdicattn.io.raster import ReadOptions

from .balance import Balance

VIT, PYRAMID = 'mmdicattn.DicAttnViT', 'mmdicattn.DicAttnPyramid'
ENCODER = 'mmdicattn.TimmEncoder'


class DataPlan(NamedTuple):
    splits: Mapping[str, Split]
    rule: Rule
    classes: list[str]
    encoding: Encoding | None
    bands: ReadOptions
    scale: float | None
    areas: np.ndarray  # The number of pixels in each image.
    balance: Balance
    flip: bool
    allow_copies: bool

    def count(self, split: str) -> int:
        return len(self.splits[split].names)


class ModelPlan(NamedTuple):
    backbone: dict[str, Any]
    widths: Sequence[int]  # Of the maps that the head reads.
    crop: int
    side: int  # The short side that images are scaled to.
    aspect: int  # The scaled long side is at most this many times that.
    preprocessing: dict[str, Any]
    start: str  # 'scratch', 'encoder', 'trained' or 'converted'
    distill: dict[str, Any] | None = None
    is_pooled: bool = False  # Whether the backbone gives a vector.
    strides: Sequence[int] = ()  # Of an encoder's maps.
    encoder_lr: float = 0

    @property
    def is_pyramid(self) -> bool:
        return self.backbone['type'] == PYRAMID


class Schedule(NamedTuple):
    steps: int
    batch_size: int
    val_interval: int
    save_interval: int
    frozen: bool = False  # Whether the encoder is.
    views: int | None = None  # Of each image, if its features are cached.
    bfloat16: bool = False
    val_step: int = 1  # Validation takes every n-th of its images.
