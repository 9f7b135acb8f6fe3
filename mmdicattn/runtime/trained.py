"""Reading a checkpoint, with the config and the spec of its model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from mmengine.config import Config

from mmdicattn.checkpoint.config import config_from_checkpoint, recorded_config
from mmdicattn.checkpoint.reading import read_checkpoint
from mmdicattn.inference.configs import DETECTION, task_of
from mmdicattn.inference.onnx_backend import is_onnx
from mmdicattn.inference.spec import ModelSpec

from .config import ConfigLike, load_config
from .host_imports import import_host


class Trained(NamedTuple):
    """A checkpoint that has been read, with its config and its spec."""

    checkpoint: dict[str, Any]
    cfg: Config
    spec: ModelSpec


def read_trained(
    path: str | Path,
    config: ConfigLike | None = None,
    options: Mapping[str, Any] | None = None,
) -> Trained:
    """Read a checkpoint. A config or overrides decide over its own spec."""
    refuse_onnx(path)
    cfg = None if config is None else load_config(config, options)
    checkpoint = read_checkpoint(name := str(path))
    meta = checkpoint.get('meta') or {}
    if cfg is None:
        if not options:  # They could name any other class.
            import_host(recorded_config(meta))
        cfg = load_config(config_from_checkpoint(meta, name), options)
    if task_of(cfg) == DETECTION:
        raise ValueError(
            "This serves segmenters and classifiers. Use mmdet's "
            'inference_detector for a detector.'
        )
    spec = stored = ModelSpec.from_checkpoint(meta)
    if options and config is None and not cfg.get('test_dataloader'):
        raise ValueError(
            f'{name} records no data settings, so overrides need its config.'
        )
    if spec is None or config is not None or options:
        spec = ModelSpec.from_config(cfg, meta.get('dataset_meta'))
        spec.check_same_input(stored, name)
    return Trained(checkpoint, cfg, spec)


def refuse_onnx(path: str | Path) -> None:
    if is_onnx(path):
        raise ValueError(f'This needs a checkpoint, and {path} is ONNX.')
