"""Distilling a backbone from a frozen teacher."""

from collections.abc import Mapping, Sequence
from typing import Any

import mmengine
import torch
import torch.nn.functional as F
from mmengine.hooks import Hook
from mmengine.runner import Runner, load_checkpoint
from torch import Tensor, nn

from mmdicattn.compat.safe_loading import safe_loading
from mmdicattn.ops.modes import widen
from mmdicattn.registry import HOOKS

from .helpers import check_loss_weight, unwrap_model


@HOOKS.register_module()
class DistillHook(Hook):
    """Add ``loss_distill``, which draws the backbone towards a teacher's.

    It is ``weight`` times the mean of 1 - cosine between the two backbones'
    feature vectors. The teacher belongs to the hook and exists only during
    training, so no checkpoint, optimiser or process group sees it.

    Args:
        teacher: The config of a backbone with outputs of the same shapes.
            ``mmdicattn convert`` fills in this and ``checkpoint``.
        checkpoint: The teacher's weights, with names that start ``backbone.``
            or without that prefix.
        weight: 0 trains without a teacher. Defaults to 4.
    """

    def __init__(
        self,
        teacher: Mapping[str, Any] | None = None,
        checkpoint: str | None = None,
        weight: float = 4.0,
    ) -> None:
        check_loss_weight(weight)
        self.teacher, self.checkpoint = teacher, checkpoint
        self.weight = weight
        self._handles: list[Any] = []
        self._losses: list[Tensor] = []

    def before_train(self, runner: Runner) -> None:
        if not self.weight:
            return
        model = unwrap_model(runner)
        self._frozen = self._load().to(next(model.parameters()).device)
        self._handles = [
            model.backbone.register_forward_hook(self._compare),
            model.register_forward_hook(self._add_loss),
        ]

    def after_train(self, runner: Runner) -> None:
        while self._handles:
            self._handles.pop().remove()
        self._frozen = nn.Identity()  # Frees the teacher's memory.

    def _load(self) -> nn.Module:
        if self.teacher is None or self.checkpoint is None:
            raise ValueError(
                'DistillHook needs a teacher and its checkpoint. Pass this '
                'config to `mmdicattn convert SOURCE --config`, and train the '
                'config.py that it writes.'
            )
        # Initialising the teacher must not use up the run's random numbers.
        with torch.random.fork_rng(devices=[]):
            teacher = mmengine.MODELS.build(dict(self.teacher))
        try:
            with safe_loading():
                load_checkpoint(
                    teacher,
                    self.checkpoint,
                    map_location='cpu',
                    strict=True,
                    revise_keys=[(r'^backbone\.', '')],
                )
        except RuntimeError as error:
            raise ValueError(
                f'{self.checkpoint} is damaged, or does not fit '
                f"DistillHook's teacher: {error}"
            ) from error
        return teacher.eval().requires_grad_(False)

    def _compare(
        self, backbone: nn.Module, args: Any, outputs: Sequence[Tensor]
    ) -> None:
        self._losses = []
        if not (backbone.training and torch.is_grad_enabled()):
            return
        with torch.no_grad():
            targets = self._frozen(*args)
        shapes = [list(x.shape) for x in outputs]
        target_shapes = [list(x.shape) for x in targets]
        if shapes != target_shapes:
            raise ValueError(
                f'The backbone gives features of shapes {shapes}, and '
                f"DistillHook's teacher {target_shapes}. Give them the same "
                'out_indices, patch size and width.'
            )
        self._losses = [
            1 - F.cosine_similarity(widen(a), widen(b), dim=1).mean()
            for a, b in zip(outputs, targets, strict=True)
        ]

    def _add_loss(self, model: nn.Module, args: Any, output: Any) -> None:
        losses, self._losses = self._losses, []
        if losses and isinstance(output, dict):
            output['loss_distill'] = self.weight * torch.stack(losses).mean()
