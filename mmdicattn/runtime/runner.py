"""Preparing a config for the stock Runner, and building the Runner."""

import gc
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

import mmengine
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.utils import import_modules_from_strings
from torch import distributed

from mmdicattn.checkpoint.reading import missing_checkpoint
from mmdicattn.compat.patching import combined
from mmdicattn.compat.runner_settings import use_pinned_batches
from mmdicattn.engine.helpers import unwrap_model
from mmdicattn.engine.runner import Runner

from .config import ConfigLike, config_name, config_stem, load_config
from .device import (
    check_run,
    device_type,
    fallback_warning,
    on_device,
    select_device,
)
from .process import freeze_imports
from .start_log import StartLog


def runner_config(
    config: ConfigLike,
    split: str,
    *,
    work_dir: str | Path | None = None,
    cfg_options: Mapping[str, Any] | None = None,
    device: str | None = None,
    amp: bool = False,
    nproc: int | None = None,
    launcher: str = 'none',
    no_pin_memory: bool = False,
    no_persistent_workers: bool = False,
    no_validate: bool = False,
) -> Config:
    """Apply the options that ``train``, ``test`` and ``attack`` share."""
    cfg = load_config(config, cfg_options)
    if isinstance(config, Config) and cfg.get('custom_imports'):
        # mmengine imports these only as it reads a file.
        import_modules_from_strings(**cfg.custom_imports)
    if cfg.get(f'{split}_cfg') is None:
        raise ValueError(
            f'{config_name(config)} has no {split}_cfg to {split} by.'
        )
    cfg.launcher = launcher
    cfg.work_dir = str(
        work_dir or cfg.get('work_dir') or Path('work_dirs', config_stem(cfg))
    )
    device = device or get_device()
    on_cuda = device_type(device) == 'cuda'
    for name in ('train', 'val', 'test'):
        if loader := cfg.get(f'{name}_dataloader'):
            if not on_cuda:  # Not False, which the dumped config would keep.
                loader.pop('pin_memory', None)
            elif no_pin_memory:
                loader.pin_memory = False
            else:
                loader.setdefault('pin_memory', True)
            if no_persistent_workers or not loader.get('num_workers'):
                loader.persistent_workers = False
    if no_validate:
        cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    if amp:
        _enable_amp(cfg, split)
    check_run(device, bool(nproc) or launcher != 'none', _uses_amp(cfg, split))
    return cfg


def _enable_amp(cfg: Config, split: str) -> None:
    if split == 'test':
        cfg.test_cfg.fp16 = True
        return
    wrapper = cfg.optim_wrapper.get('type', 'OptimWrapper')
    if wrapper not in ('OptimWrapper', 'AmpOptimWrapper'):
        raise ValueError(
            f'--amp would replace the optim_wrapper {wrapper}. Drop the '
            'flag, and set the precision in the config.'
        )
    cfg.optim_wrapper.type = 'AmpOptimWrapper'


def _uses_amp(cfg: Config, split: str) -> bool:
    if split == 'test':
        return cfg.test_cfg.get('fp16', False)
    in_validation = (cfg.get('val_cfg') or {}).get('fp16', False)
    return in_validation or cfg.optim_wrapper.get('type') == 'AmpOptimWrapper'


def require_checkpoint(checkpoint: str | Path) -> str:
    """Fail early, except across nodes, where only the first needs the file."""
    name = str(checkpoint)
    is_local = '://' not in name and not _is_on_later_node()
    if is_local and not Path(name).expanduser().is_file():
        raise missing_checkpoint(name)
    return name


def _is_on_later_node() -> bool:
    ranks = 'NODE_RANK', 'GROUP_RANK', 'SLURM_NODEID', 'OMPI_COMM_WORLD_RANK'
    return any(os.environ.get(name, '0') not in ('', '0') for name in ranks)


@contextmanager
def running(cfg: Config, split: str, device: str | None) -> Iterator[Runner]:
    """Yield a Runner on a checked device, to train or to test with."""
    freeze_imports()
    with on_device(device):
        chosen = select_device(device, cfg.launcher)
        log = StartLog(chosen)
        with log.diverting_warnings():
            runner = _build(cfg, log)
            if not device and (warning := fallback_warning()):
                runner.logger.warning(warning)
            if cfg[f'{split}_dataloader'].get('pin_memory'):
                use_pinned_batches(runner.model)
            try:
                yield runner
            except SystemExit:  # SafeStopHook raises it in every process.
                _end_process_group(runner)
                raise
    # An error skips this, which could hang while the other processes wait.
    _end_process_group(runner)


def _build(cfg: Config, log: StartLog) -> Runner:
    """Build our Runner, whichever project the config is from."""

    class CommandRunner(Runner):
        def build_logger(self, *args: Any, **kwargs: Any) -> Any:
            log.attach(logger := super().build_logger(*args, **kwargs))
            return logger

        def build_visualizer(self, settings: Any = None) -> Any:
            # One of the same name would be reused, with its earlier folder.
            if isinstance(settings, Mapping):
                settings = {**settings, 'name': uuid4().hex}
            return super().build_visualizer(settings)

    name = cfg.get('runner_type', 'Runner')
    kind = mmengine.RUNNERS.get(name) if isinstance(name, str) else name
    if not (kind and issubclass(kind, mmengine.runner.Runner)):
        raise ValueError(
            f"runner_type is {name}, and must be mmengine's Runner or a "
            "registered subclass of it. Use its own project's scripts."
        )
    runner = combined(CommandRunner, kind).from_cfg(cfg)
    runner.register_hook(log)
    return runner


def _end_process_group(runner: Runner) -> None:
    """Free the group, so that its threads end before Python does.

    A gloo thread that frees a tensor while Python exits aborts the process.
    The DistributedDataParallel wrapper holds the group, so it is freed first.
    """
    if not distributed.is_initialized():
        return
    runner.model = unwrap_model(runner)
    gc.collect()  # A compiled wrapper is part of a reference cycle.
    distributed.destroy_process_group()
