"""Checking before the first step that the checkpoints can be written."""

import math
import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import torch
from mmengine.hooks import CheckpointHook, EMAHook
from mmengine.runner import Runner

# A checkpoint holds the history of about eight logged numbers.
_HISTORY_BYTES_PER_STEP, _HISTORY_STEPS = 128, 1_000_000
_MIB = 2**20


def check_room(runner: Runner) -> None:
    """Raise unless each local checkpoint folder can hold what it will get."""
    for hook in runner.hooks:
        if not isinstance(hook, CheckpointHook):
            continue
        _check_template(hook.filename_tmpl)
        folder = str(hook.out_dir or runner.work_dir)
        if not (hook.backend_args or hook.file_client_args or '://' in folder):
            _check_folder(runner, hook, Path(folder).absolute())


def _check_template(template: str) -> None:
    try:
        template.format(1)
    except (LookupError, ValueError):
        raise ValueError(
            f"CheckpointHook's filename_tmpl is {template!r}. It needs one "
            "{} for the step's number, as in 'iter_{}.pth'."
        ) from None


def _check_folder(runner: Runner, hook: CheckpointHook, folder: Path) -> None:
    has_ema = any(isinstance(x, EMAHook) for x in runner.hooks)
    weights = _bytes(runner.model.state_dict().values()) * (1 + has_ema)
    optimiser = _state_bytes(runner.optim_wrapper) * hook.save_optimizer
    history = _HISTORY_BYTES_PER_STEP * min(runner.max_iters, _HISTORY_STEPS)
    full, best = _files_to_add(runner, hook)
    needed = (full + best) * (weights + history) + full * optimiser
    existing = next(x for x in (folder, *folder.parents) if x.exists())
    if (free := shutil.disk_usage(existing).free) < needed:
        raise ValueError(
            f'{folder} has {free / _MIB:,.1f} MiB free, and this run needs '
            f'{needed / _MIB:,.1f} MiB for {full + best} checkpoints. Free '
            'some space, choose another --work-dir, or keep fewer with '
            'default_hooks.checkpoint.max_keep_ckpts.'
        )
    if needed:
        _try_writing(existing, weights + optimiser * bool(full))


def _files_to_add(runner: Runner, hook: CheckpointHook) -> tuple[int, int]:
    """Count the full and the best checkpoints that the folder will gain."""
    done, total = runner.iter, runner.max_iters
    if hook.by_epoch:
        done, total = runner.epoch, runner.max_epochs
    saves = int(hook.save_last)
    if hook.interval > 0:
        steps = total - max(done, hook.save_begin)
        saves = max(math.ceil(steps / hook.interval), saves)
    info = runner.message_hub.runtime_info
    best = len(hook.save_best or []) if runner.val_loop else 0
    saves += bool(best)  # A new best makes the hook write the last one again.
    if hook.max_keep_ckpts > 0:
        # An old file goes only once the new one is complete.
        on_disk = min(len(info.get('keep_ckpt_ids', [])), hook.max_keep_ckpts)
        saves = min(saves, hook.max_keep_ckpts + 1 - on_disk)
    return saves, max(best - sum(x.startswith('best_ckpt') for x in info), 0)


def _state_bytes(wrapper: Any) -> int:
    """Estimate the optimiser's state, which only its first step creates."""
    if not hasattr(wrapper, 'optimizer'):  # It is an OptimWrapperDict.
        return sum(map(_state_bytes, wrapper.values()))
    return sum(
        _bytes(x for x in group['params'] if x.requires_grad)
        * (2 if 'betas' in group else bool(group.get('momentum')))
        for group in wrapper.optimizer.param_groups
    )


def _bytes(values: Iterable[Any]) -> int:
    return sum(x.nbytes for x in values if torch.is_tensor(x))


def _try_writing(folder: Path, size: int) -> None:
    """Free space shows neither permissions nor quotas."""
    try:
        with TemporaryFile(dir=folder) as file:
            for start in range(0, size, _MIB):
                file.write(bytes(min(_MIB, size - start)))
    except OSError as error:
        raise ValueError(
            f'{folder} cannot take a checkpoint of {size / _MIB:,.1f} MiB '
            f'({error.strerror}). Make room for it, or choose another '
            '--work-dir.'
        ) from error
