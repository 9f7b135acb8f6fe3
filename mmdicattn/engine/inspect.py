"""Sending the figures of ``mmdicattn inspect`` to the visualiser."""

import math
from typing import TYPE_CHECKING, Any

import numpy as np
from mmengine.dataset import default_collate, pseudo_collate
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.runner import Runner

from mmdicattn.inspection.inspector import build_inspector
from mmdicattn.models.isolation import isolated_eval
from mmdicattn.registry import HOOKS
from mmdicattn.validation import check_counts

from .helpers import unwrap_model

if TYPE_CHECKING:
    from mmdicattn.inspection.report import Report


@HOOKS.register_module()
class InspectHook(Hook):
    """Show what the attention layers learn, without changing the training.

    The first process looks at the same images before the first step, at each
    interval and after the last step. They come from the validation data, or
    without any from the training data.

    Args:
        interval: Iterations between two inspections. Defaults to 1000.
        num_images: Images to measure on. Defaults to 16.
        num_shown: Those of them whose maps are drawn. Defaults to 2.
        num_atoms: Atoms drawn for each block. Defaults to 8.
        up: The axis that clouds are drawn with upwards, ``'y'`` or ``'z'``.
            Defaults to ``'y'``.
    """

    # After DictionaryFitHook, so that step 0 shows the fitted dictionaries.
    priority = 'LOW'

    def __init__(
        self,
        interval: int = 1000,
        num_images: int = 16,
        num_shown: int = 2,
        num_atoms: int = 8,
        up: str = 'y',
    ) -> None:
        check_counts(
            interval=interval,
            num_images=num_images,
            num_shown=num_shown,
            num_atoms=num_atoms,
        )
        if up not in ('y', 'z'):
            raise ValueError(f"up must be 'y' or 'z', got {up!r}.")
        self.interval, self.num_images, self.up = interval, num_images, up
        self.num_shown, self.num_atoms = num_shown, num_atoms

    def before_train(self, runner: Runner) -> None:
        # This runs on every rank, so that all of them raise the error.
        if 'FullySharded' in type(runner.model).__name__:
            raise ValueError(
                'InspectHook runs the model on one process, which holds only '
                'a part of a sharded one. Use `mmdicattn inspect` on a '
                'checkpoint instead.'
            )
        self._inspector = build_inspector(unwrap_model(runner), self.up)
        self._batches: list[Any] = []
        self._log(runner, runner.iter)

    def after_train_iter(
        self,
        runner: Runner,
        batch_idx: int,
        data_batch: Any = None,
        outputs: Any = None,
    ) -> None:
        is_due = self.every_n_train_iters(runner, self.interval)
        if is_due or self.is_last_train_iter(runner):
            self._log(runner, runner.iter + 1)

    @master_only
    def _log(self, runner: Runner, step: int) -> None:
        with isolated_eval(self._inspector.model):
            report = self._report(runner)
            scalars = {
                f'inspect/{metric}/{block}': value
                for block, metrics in report.metrics().items()
                for metric, value in metrics.items()
                if math.isfinite(value)
            }
            runner.visualizer.add_scalars(scalars, step)
            for name, picture in report.pictures():
                pixels = np.array(picture)
                runner.visualizer.add_image(f'inspect_{name}', pixels, step)

    def _report(self, runner: Runner) -> 'Report':
        # Its figures are slow to import.
        from mmdicattn.inspection.report import Report

        data = (runner.val_loop or runner.train_loop).dataloader.dataset
        inspector, batches = self._inspector, self._batches
        count = min(self.num_images, len(data))
        if not batches:
            # Bypass the loader, so as not to disturb its workers or its order.
            samples = (data[i * len(data) // count] for i in range(count))
            is_cloud = inspector.unit == 'cloud'
            collate = default_collate if is_cloud else pseudo_collate
            batches.extend(collate([sample]) for sample in samples)
        report = Report(inspector.unit, getattr(data, 'metainfo', {}), count)
        for index, batch in enumerate(batches):
            report.add(index, inspector.run(batch, index < self.num_shown))
        report.add_cards(
            self.num_atoms, lambda index: inspector.card_source(batches[index])
        )
        return report
