"""``mmdicattn train``: train a model with the stock Runner."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmengine.config import Config

from mmdicattn.checkpoint.latest import has_saved, last_saved
from mmdicattn.engine.work_dir import WorkDirHook
from mmdicattn.runtime.config import ConfigLike
from mmdicattn.runtime.data_folders import require_data_folders
from mmdicattn.runtime.launch import launch
from mmdicattn.runtime.runner import require_checkpoint, runner_config, running

__all__ = ['train', 'train_config']


def train(
    config: ConfigLike,
    *,
    resume: str | Path | None = None,
    no_validate: bool = False,
    auto_scale_lr: bool = False,
    overwrite: bool = False,
    work_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    device: str | None = None,
    amp: bool = False,
    nproc: int | None = None,
    launcher: str = 'none',
    no_pin_memory: bool = False,
    no_persistent_workers: bool = False,
) -> str | None:
    """Train a model, as ``mmdicattn train`` does.

    Args:
        config: A file, the name of a shipped config, or a ``Config``.
        resume: A checkpoint to resume from, or 'auto' for the work folder's
            latest. Defaults to None, which starts a new run.
        no_validate: Whether to skip validation.
        auto_scale_lr: Whether to scale the learning rate with the total batch.
        overwrite: Whether the config that is written to the work folder may
            replace a file that no training wrote.
        work_dir: The folder for logs and checkpoints. Defaults to the
            config's, or else to ``work_dirs/CONFIG``.
        cfg_options: Overrides, such as ``{'train_cfg.max_iters': 100}``.
        device: Such as 'cpu' or 'cuda:1'. Defaults to a GPU if there is one.
        amp: Whether to use mixed precision.
        nproc: How many processes to start on this node. Defaults to None,
            which works in the calling process.
        launcher: What started this process: 'pytorch', 'slurm', 'mpi' or, by
            default, 'none'.
        no_pin_memory: Whether to leave batches unpinned on a GPU.
        no_persistent_workers: Whether to restart data workers every epoch.

    Returns:
        The path of the latest checkpoint, or None if there is none.
    """
    arguments = dict(locals())
    # Read the config before any launch, so that a mistake is reported once.
    cfg = train_config(**arguments)
    if nproc and launcher == 'none':
        return launch(train, arguments)
    with running(cfg, 'train', device) as runner:
        for hook in runner.hooks:  # Not in the config, which is dumped.
            if isinstance(hook, WorkDirHook):
                hook.overwrite |= overwrite
        runner.train(resume_latest=resume == 'auto')
    return last_saved(runner.work_dir) or None


def train_config(
    config: ConfigLike,
    *,
    resume: str | Path | None = None,
    auto_scale_lr: bool = False,
    overwrite: bool = False,
    **options: Any,
) -> Config:
    """Return the config that :func:`train` runs for the same arguments."""
    cfg = runner_config(config, 'train', **options)
    if resume == 'auto' and has_saved(cfg.work_dir):
        cfg.resume, cfg.load_from = True, None  # The Runner finds the latest.
    elif resume == 'auto':  # The config's starting weights still apply.
        cfg.resume = cfg.get('load_from') is None
    elif resume is not None:
        cfg.resume, cfg.load_from = True, require_checkpoint(resume)
    if auto_scale_lr:
        if 'base_batch_size' not in (cfg.get('auto_scale_lr') or {}):
            raise ValueError(
                '--auto-scale-lr needs auto_scale_lr.base_batch_size in the '
                'config: the total batch that its learning rate is for.'
            )
        cfg.auto_scale_lr.enable = True
    require_data_folders(cfg, 'train', 'val')
    return cfg
