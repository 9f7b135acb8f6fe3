"""Unlabelled images, prepared as the config prepares its training images."""

import itertools
import math
import random
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from PIL import Image
from torch import Tensor

from mmdicattn.inference.configs import dataset_of
from mmdicattn.inference.spec import ModelSpec
from mmdicattn.io.problems import BadData, abbreviate
from mmdicattn.io.raster import Raster
from mmdicattn.io.reader import open_image

_DEFAULT_TOKENS, _MIN_CROPS = 100_000, 128
_FEW_IMAGES = 32


class Crops(NamedTuple):
    """(B, 3, H, W) inputs: some to fit on, and some to measure errors on."""

    fit: Tensor
    held_out: Tensor
    description: str


def pipeline_size(cfg: Config) -> tuple[int, int]:
    """Return the size of a blank image after the training pipeline."""
    size = cfg.model.backbone.get('img_size') or 512
    size = size if isinstance(size, Sequence) else (size, size)
    image = _with_blank_labels(np.zeros((*size, 3), np.uint8))
    return _pipeline(cfg)(image)['inputs'].shape[-2:]


def draw_crops(
    paths: list[Path], cfg: Config, model: Any, count: int | None
) -> Crops:
    """Hold out an eighth of the images, and crop both parts."""
    spec = ModelSpec.from_config(cfg, splits=['train'])
    pipeline, stem = _pipeline(cfg), model.backbone.vit.patch_embed

    def read(path: Path) -> Any:
        with suppress(BadData):
            return Raster(open_image(path), spec.bands).read().values

    def crop(image: np.ndarray) -> Tensor:
        if spec.is_rgb:
            image = image[..., ::-1].copy()
        batch = pseudo_collate([pipeline(_with_blank_labels(image))])
        inputs = model.data_preprocessor(batch, False)['inputs'][0]
        return _crop_or_pad(inputs.cpu(), stem.img_size)

    def draw(paths: list[Path], count: int) -> Tensor:
        images = map(read, itertools.islice(itertools.cycle(paths), count))
        return torch.stack([crop(image) for image in images])

    tokens = model.backbone.vit.pos_embed.shape[1]
    count = count or max(_DEFAULT_TOKENS // tokens, _MIN_CROPS)
    paths = _usable_images(paths, count, read)
    held_out = len(paths) // 8
    return Crops(
        draw(paths[held_out:], count),
        draw(paths[:held_out] or paths, math.ceil(count / 12)),
        f'Fitted on {count} crops of {min(len(paths) - held_out, count)} '
        f'images. Errors are on {"other" if held_out else "the same"} images.',
    )


def _pipeline(cfg: Config) -> Compose:
    """Return the training's steps, for an image that is already read."""
    pack = dataset_of(cfg, 'train').pipeline[-1]
    return Compose([*ModelSpec.from_config(cfg, splits=['train']).steps, pack])


def _usable_images(
    paths: list[Path], count: int, read: Callable[[Path], Any]
) -> list[Path]:
    """Pick enough images at random, and skip unreadable files and masks."""
    usable, unreadable, masks = [], [], []
    for path in random.sample(paths, len(paths)):
        image = read(path)
        if image is None:
            unreadable.append(path)
        elif _is_mask(path, image):
            masks.append(path)
        else:
            usable.append(path)
        if len(usable) >= max(count * 8 / 7, _FEW_IMAGES):
            break
    skipped = {'not readable images': unreadable, 'label masks': masks}
    for cause, files in skipped.items():
        problem = f'{cause}: {abbreviate(sorted(files), 3)}'
        if files and not usable:
            raise ValueError(f'These files are {problem}')
        if files:
            warnings.warn(f'Skipping files that are {problem}', stacklevel=2)
    if len(usable) < _FEW_IMAGES:
        warnings.warn(
            f'The fit has only {len(usable)} images, and may not carry over '
            'to others. A few hundred are better.',
            stacklevel=2,
        )
    return usable


def _is_mask(path: Path, image: np.ndarray) -> bool:
    """Whether the file is a grey or palette PNG of mostly flat regions."""
    if path.suffix.lower() != '.png':
        return False
    with Image.open(path) as file:
        if file.mode not in ('1', 'L', 'P'):
            return False
    return bool((image[1:] == image[:-1]).mean() > 0.9)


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


def _crop_or_pad(image: Tensor, size: tuple[int, int]) -> Tensor:
    """Cut to size at a random place, or pad as the preprocessor would."""
    (H, W), (_, rows, columns) = size, image.shape
    top = random.randint(0, max(rows - H, 0))
    left = random.randint(0, max(columns - W, 0))
    image = image[:, top : top + H, left : left + W]
    return F.pad(image, (0, W - image.shape[2], 0, H - image.shape[1]))
