"""A trained model of either host, ready to be called on images."""

from typing import Any

import numpy as np
import torch
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.device import get_device
from mmengine.model import revert_sync_batchnorm
from mmengine.registry import DATASETS, MODELS, init_default_scope

from ._checkpoint import load_weights


class Predictor:
    """Runs the config's test pipeline and model on one BGR image."""

    def __init__(
        self, cfg: Config, checkpoint: str, device: str | None = None
    ) -> None:
        init_default_scope(cfg.default_scope)
        model_cfg = cfg.model.copy()
        if 'data_preprocessor' in cfg:
            model_cfg.setdefault('data_preprocessor', cfg.data_preprocessor)
        self.model = revert_sync_batchnorm(MODELS.build(model_cfg))
        meta = load_weights(self.model, checkpoint)
        self.model.to(_usable(device or get_device())).eval()

        dataset = cfg.test_dataloader.dataset
        # Slim checkpoints hold no class names; the dataset then has them.
        self.metainfo: dict[str, Any] = meta.get('dataset_meta') or {
            **DATASETS.get(dataset.type).METAINFO,
            **dataset.get('metainfo', {}),
        }
        self._pipeline = Compose(
            [step for step in dataset.pipeline if 'Load' not in str(step.type)]
        )

    @torch.no_grad()
    def __call__(self, image: np.ndarray) -> Any:
        size = image.shape[:2]
        sample = dict(img=image, img_shape=size, ori_shape=size)
        batch = pseudo_collate([self._pipeline(sample)])
        return self.model.test_step(batch)[0]


def _usable(device: str) -> str:
    try:
        torch.empty(0, device=device)
    except (AssertionError, RuntimeError) as error:
        raise ValueError(
            f'The device {device!r} cannot be used ({error}). Try '
            '--device cpu.'
        ) from error
    return device
