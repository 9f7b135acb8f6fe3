"""Unlabelled images, prepared as the config prepares its training images."""

import itertools
import math
import random
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from torch import Tensor

from .._images import read_image
from .._pipelines import dataset_of, image_pipeline

_FEW_IMAGES = 32


class Crops(NamedTuple):
    """(B, 3, H, W) inputs: some to fit on, and some to measure errors on."""

    fit: Tensor
    held_out: Tensor


def draw_crops(
    paths: list[Path], cfg: Config, preprocessor: Any, count: int
) -> Crops:
    """Hold out an eighth of the images, and crop both parts."""
    pipeline = image_pipeline(dataset_of(cfg, 'train'))
    size = cfg.model.backbone.img_size

    def crop(image: np.ndarray) -> Tensor:
        batch = pseudo_collate([pipeline(_with_blank_labels(image))])
        inputs = preprocessor(batch, False)['inputs'][0]
        return _window(inputs.cpu(), size)

    def draw(paths: list[Path], count: int) -> Tensor:
        images = itertools.islice(_cycle(paths), count)
        return torch.stack([crop(image) for image in images])

    paths = _readable(paths, count)
    spare = len(paths) // 8
    return Crops(
        draw(paths[spare:], count),
        draw(paths[:spare] or paths, math.ceil(count / 12)),
    )


def _readable(paths: list[Path], count: int) -> list[Path]:
    """Pick at random no more images than are needed."""
    good, bad = [], []
    for path in random.sample(paths, len(paths)):
        (bad if read_image(path) is None else good).append(path)
        if len(good) >= max(count * 8 / 7, _FEW_IMAGES):
            break
    listed = ', '.join(map(str, sorted(bad)[:5])) + ', ...' * (len(bad) > 5)
    if not good:
        raise ValueError(f'These files are not readable images: {listed}')
    if bad:
        warnings.warn(f'Skipping unreadable images: {listed}', stacklevel=2)
    if len(good) < _FEW_IMAGES:
        warnings.warn(
            f'The fit has only {len(good)} images, and may not carry over to '
            'others. A few hundred are better.',
            stacklevel=2,
        )
    return good


def _cycle(paths: list[Path]) -> Iterator[Any]:
    return map(read_image, itertools.cycle(paths))


def _with_blank_labels(image: np.ndarray) -> dict[str, Any]:
    size = image.shape[:2]
    return dict(
        img=image,
        img_shape=size,
        ori_shape=size,
        gt_label=0,
        gt_seg_map=np.zeros(size, np.uint8),
        seg_fields=['gt_seg_map'],
    )


def _window(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut to size at a random place, or pad as the preprocessor would."""
    (H, W), (_, rows, columns) = size, image.shape
    top = random.randint(0, max(rows - H, 0))
    left = random.randint(0, max(columns - W, 0))
    image = image[:, top : top + H, left : left + W]
    return F.pad(image, (0, W - image.shape[2], 0, H - image.shape[1]))
