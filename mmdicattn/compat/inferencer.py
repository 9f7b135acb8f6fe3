"""Let ``MMSegInferencer`` take a pipeline that reads with our ``LoadImage``.

It knows its loader only by the name LoadImageFromFile. This can go when it
takes others.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from mmengine.dataset import Compose
from mmseg.apis.mmseg_inferencer import MMSegInferencer

from .patching import wrap


def _as_sample(given: Any) -> dict[str, Any]:
    if isinstance(given, dict):
        return given
    return {'img' if isinstance(given, np.ndarray) else 'img_path': given}


def _init_pipeline(original: Callable[..., Any], owner: Any, cfg: Any) -> Any:
    steps = cfg.test_dataloader.dataset.pipeline
    if steps[0].get('type') != 'mmdicattn.LoadImage':
        return original(owner, cfg)
    return Compose([_as_sample, *steps])


def patch() -> None:
    wrap(MMSegInferencer, '_init_pipeline', _init_pipeline)
