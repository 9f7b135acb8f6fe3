"""A trained segmenter or classifier, ready to be called on its inputs."""

import math
from typing import Any, Protocol

import cv2
import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import default_collate, pseudo_collate
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, init_default_scope

from mmdicattn.checkpoint.reading import load_weights
from mmdicattn.engine.tiled_loops import model_bytes
from mmdicattn.io.rasters import Reading
from mmdicattn.io.tiles import MEMORY, Shape, Tiling

from .config import is_segmenter
from .pipelines import (
    dataset_of,
    image_pipeline,
    reading_of,
    takes_clouds,
)
from .scale import fixed_scale

_MAX_LOGITS = 2**28  # 1 GiB
_MAX_LABELS = 2**24  # They take eight bytes each in torch.


class Model(Protocol):
    """What ``predict`` needs of a checkpoint or of an ONNX file."""

    is_segmenter: bool
    num_classes: int
    metainfo: dict[str, Any]
    reading: Reading
    steps: list[Any]  # The configs of the test pipeline's steps.

    def tiling(self) -> Tiling | None:
        """Return None if the model takes each image whole."""

    def labels(self, image: np.ndarray) -> np.ndarray:
        """Return a segmenter's label for each pixel."""

    def scores(self, image: np.ndarray) -> np.ndarray:
        """Return a classifier's probability of each class."""


class Predictor:
    """Runs the config's test pipeline and model on one image or cloud."""

    def __init__(
        self, cfg: Config, checkpoint: str, device: str = 'cpu'
    ) -> None:
        self.dataset = dataset = dataset_of(cfg, 'test', 'val')
        init_default_scope(cfg.default_scope)
        model_cfg = cfg.model.copy()
        if 'data_preprocessor' in cfg:
            model_cfg.setdefault('data_preprocessor', cfg.data_preprocessor)
        self.model = revert_sync_batchnorm(MODELS.build(model_cfg))
        meta = load_weights(self.model, checkpoint)
        self.model.to(device).eval()

        # A bare state dict holds no class names; the dataset then has them.
        with DATASETS.switch_scope_and_registry(None) as datasets:
            kind = dataset.type
            kind = datasets.get(kind) if isinstance(kind, str) else kind
        self.metainfo: dict[str, Any] = meta.get('dataset_meta') or {
            **getattr(kind, 'METAINFO', {}),
            **dataset.get('metainfo', {}),
        }
        self.is_segmenter, self.scale = is_segmenter(cfg), fixed_scale(cfg)
        # One output stands for two classes.
        self.num_classes = max(getattr(self.model, 'num_classes', 0), 2)
        self.steps = dataset.pipeline
        self.reading = reading_of(dataset)
        self._memory = (cfg.get('test_cfg') or {}).get('memory', MEMORY)
        self._pipeline = image_pipeline(dataset)
        self._takes_clouds = takes_clouds(cfg)

    def batch(
        self, image: np.ndarray, output_size: tuple[int, ...] | None = None
    ) -> dict[str, Any]:
        """Prepare a batch of one, to be predicted at ``output_size``."""
        if self._takes_clouds:
            return default_collate([self._pipeline(dict(points=image))])
        size = image.shape[:2]
        inputs = dict(img=image, img_shape=size, ori_shape=output_size or size)
        return pseudo_collate([self._pipeline(inputs)])

    @torch.no_grad()
    def __call__(self, image: np.ndarray, size: Shape | None = None) -> Any:
        return self.model.test_step(self.batch(image, size))[0]

    def tiling(self) -> Tiling | None:
        if self.scale is None:
            return None
        bands = self.reading.channels
        needed = model_bytes(self.model, bands, self.scale)
        test_cfg = self.model.test_cfg
        return Tiling.plan(test_cfg, self.scale, self._memory, bands, needed)

    def labels(self, image: np.ndarray) -> np.ndarray:
        is_cheap = self.scale and getattr(self.model, 'skips_full_logits', 0)
        logits = 1 if is_cheap else self.model.out_channels
        size = bounded_size(image.shape[:2], logits)
        labels = self(image, size).pred_sem_seg.data[0]
        return enlarge_labels(labels, image.shape[:2])

    def scores(self, image: np.ndarray) -> np.ndarray:
        return self(image).pred_score.cpu().numpy()


def bounded_size(shape: Shape, logits: int) -> Shape:
    """Shrink a size until its labels, and so many logits each, fit."""
    limit = min(_MAX_LOGITS / logits, _MAX_LABELS)
    shrink = max(math.prod(shape) / limit, 1) ** 0.5
    return math.ceil(shape[0] / shrink), math.ceil(shape[1] / shrink)


def enlarge_labels(labels: torch.Tensor, shape: Shape) -> np.ndarray:
    small = labels.cpu().numpy()
    small = small.astype(np.uint8 if small.max() < 256 else np.uint16)
    if small.shape == shape:
        return small
    how = cv2.INTER_NEAREST_EXACT
    return cv2.resize(small, shape[::-1], interpolation=how)
