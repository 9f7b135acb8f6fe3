"""mmengine's Runner, with safe loading, saving and resuming."""

import copy
from pathlib import Path
from typing import Any

import mmengine.runner
from mmengine import dist
from mmengine.config import Config
from mmengine.device import get_device
from mmengine.hooks import CheckpointHook
from mmengine.logging import HistoryBuffer
from mmengine.runner.checkpoint import _load_checkpoint_to_model
from torch import nn

from mmdicattn.checkpoint.latest import find_latest, has_saved
from mmdicattn.checkpoint.reading import read_checkpoint
from mmdicattn.compat.config_text import EscapedConfig
from mmdicattn.compat.patching import extend, replaced
from mmdicattn.compat.plain_config import parse_config
from mmdicattn.compat.pretrained import checked_pretrained
from mmdicattn.io.writer import atomic_file
from mmdicattn.ranks import on_first_rank
from mmdicattn.registry import RUNNERS
from mmdicattn.validation import has_torch

from .checkpoint_hook import SafeCheckpointHook
from .helpers import unwrap_model
from .model_checks import CheckpointFitHook
from .work_dir import WorkDirHook


@RUNNERS.register_module()
class Runner(mmengine.runner.Runner):
    """Takes mmengine's arguments, and differs in how it treats checkpoints.

    It runs no code from one, and saves each completely or not at all. The
    first process chooses and reads a checkpoint, and sends it to the others,
    so the nodes need no shared disk.

    ``compat.stock_runner`` turns a Runner that is already built into this
    class, so ``__init__`` must add no state.
    """

    _resume: bool
    _load_from: str | None
    _latest: str | None = None  # The work folder's checkpoint to resume.

    @classmethod
    def from_cfg(cls, cfg: Any) -> Any:
        if isinstance(cfg, Config):
            extend(cfg := copy.copy(cfg), EscapedConfig)
        return super().from_cfg(cfg)

    def dump_config(self) -> None:
        """Complete the hooks, of which ``WorkDirHook`` writes the config."""
        extend(self.cfg, EscapedConfig)
        for kind in CheckpointFitHook, WorkDirHook:
            if not any(isinstance(hook, kind) for hook in self.hooks):
                self.register_hook(kind())
        for hook in self.hooks:
            if isinstance(hook, CheckpointHook):
                extend(hook, SafeCheckpointHook)

    def train(self, resume_latest: bool = False) -> nn.Module:
        """Train, as the config says or from the work folder's latest step.

        With ``resume_latest`` and no checkpoint in the folder, the config's
        ``load_from`` still gives the starting weights.
        """
        if resume_latest or (self._resume and self._load_from is None):
            self._latest = self._find_latest()
            self._resume = self._latest is not None
            if self._resume:
                self._load_from = None
        return super().train()

    def _find_latest(self) -> str | None:
        latest = on_first_rank(lambda: find_latest(self.work_dir))
        saved = dist.all_gather_object(has_saved(self.work_dir))
        if latest is None and any(saved):
            raise ValueError(
                f'The checkpoints of {self.work_dir} are on the node of rank '
                f'{saved.index(True)}, and only the first node reads them. '
                'Give that node NODE_RANK=0, or copy the folder to the first.'
            )
        if latest is None:
            self.logger.warning(
                f'NOTHING TO RESUME in {self.work_dir}: training starts from '
                'step 0. If there was an earlier run, stop now and check '
                '--work-dir.'
            )
        return latest

    def build_optim_wrapper(self, optim_wrapper: Any) -> Any:
        # Before torch 2.4, only a GPU has fused optimisers.
        is_config = isinstance(optim_wrapper, dict)
        if is_config and get_device() != 'cuda' and not has_torch('2.4'):
            optim_wrapper.get('optimizer', {}).pop('fused', None)
        return super().build_optim_wrapper(optim_wrapper)

    def _init_model_weights(self) -> None:
        # A resumed checkpoint has every weight, and the starting ones may
        # have moved since.
        if not self._resume:
            with checked_pretrained(self.model):
                super()._init_model_weights()

    def load_or_resume(self) -> None:
        if self._latest and not self._has_loaded:
            self.resume(self._latest)
        super().load_or_resume()

    def resume(self, filename: str, *args: Any, **kwargs: Any) -> None:
        super().resume(filename, *args, **kwargs)
        self.logger.info(f'Resuming at step {self.iter:,}, from {filename}')

    def load_checkpoint(
        self,
        filename: str,
        map_location: Any = 'cpu',
        strict: bool = False,
        revise_keys: Any = ((r'^module\.', ''),),
    ) -> dict[str, Any]:
        """Load into the model. The returned tensors are always on the CPU."""
        name = str(filename)
        if '://' in name:  # mmengine's downloads wait for every process.
            checkpoint = read_checkpoint(name)
        else:
            checkpoint = on_first_rank(lambda: read_checkpoint(name))
        with replaced(self, _load_from=self._load_from or name):
            self.call_hook('after_load_checkpoint', checkpoint=checkpoint)
        _load_checkpoint_to_model(
            unwrap_model(self), checkpoint, strict, revise_keys=revise_keys
        )
        _defuse_config(checkpoint.get('meta') or {})
        self._has_loaded = True
        if not self._resume:
            self.logger.info(f'Weights: {name}')
        return checkpoint

    @dist.master_only
    def save_checkpoint(
        self,
        out_dir: str,
        filename: str,
        file_client_args: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> None:
        def save(name: str) -> None:
            # Without its methods, a history opens with weights_only=True.
            with replaced(HistoryBuffer, __getstate__=_state_without_methods):
                super(Runner, self).save_checkpoint(
                    out_dir, name, file_client_args, *args, **kwargs
                )

        backend = file_client_args or kwargs.get('backend_args')
        if backend or '://' in str(out_dir):
            return save(filename)
        with atomic_file(Path(out_dir, filename)) as partial:
            save(str(partial.absolute()))


def _defuse_config(meta: dict[str, Any]) -> None:
    """mmengine runs this text on resuming, only to count the earlier GPUs."""
    if 'config' in meta:
        ids = parse_config(meta['config']).get('gpu_ids')
        count = len(ids) if isinstance(ids, list | tuple | range) else 0
        meta['config'] = f'gpu_ids = range({count})'


def _state_without_methods(history: HistoryBuffer) -> dict[str, Any]:
    state = dict(vars(history))
    state.pop('statistics_methods', None)
    return state
