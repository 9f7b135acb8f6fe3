"""Normalising any number of bands."""

from collections.abc import Sequence
from typing import Any

import torch
from mmseg.models import SegDataPreProcessor

from mmdicattn.registry import MODELS


@MODELS.register_module()
class BandPreprocessor(SegDataPreProcessor):
    """mmseg's ``SegDataPreProcessor``, whose fork takes only 1 or 3 bands."""

    def __init__(
        self, mean: Sequence[float], std: Sequence[float], **kwargs: Any
    ) -> None:
        super().__init__(mean=mean[:1], std=std[:1], **kwargs)
        self.mean = torch.tensor(mean).view(-1, 1, 1)
        self.std = torch.tensor(std).view(-1, 1, 1)
