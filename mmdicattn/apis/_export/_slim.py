"""Weights for publishing: tensors, class names and colours."""

from pathlib import Path

import torch

from .._predictor import Predictor
from ._contract import legend


def write_slim(predictor: Predictor, path: Path) -> None:
    # From the model, which holds just what `test` scores. EMAHook saves the
    # average as `state_dict`; its `ema_state_dict` is only for resuming.
    weights = predictor.model.state_dict()
    meta = dict(dataset_meta=legend(predictor))
    torch.save(dict(state_dict=weights, meta=meta), path)
