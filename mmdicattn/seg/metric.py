"""mmseg's ``IoUMetric``, on exact counts."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from mmengine.logging import MessageHub, print_log
from mmseg import evaluation

from mmdicattn.compat.patching import replaced
from mmdicattn.engine.confusion import Confusion
from mmdicattn.engine.data_check import TRAINED_CLASSES
from mmdicattn.io.problems import abbreviate
from mmdicattn.registry import METRICS


@METRICS.register_module()
class IoUMetric(evaluation.IoUMetric):
    """Counts in integers, where mmseg's float32 stops at 16.8 million.

    Args:
        score_absent: Whether a class that the data lacks counts as 0 once it
            is predicted, as in mmseg and so in published scores. By default
            a mean covers the classes of the true labels, and so is always of
            the same ones.
        **kwargs: The arguments of mmseg's.
    """

    def __init__(
        self, *args: Any, score_absent: bool = False, **kwargs: Any
    ) -> None:
        super().__init__(*args, **kwargs)
        self.score_absent = score_absent

    def process(self, data_batch: Any, data_samples: Sequence[Any]) -> None:
        count = len(self.dataset_meta['classes'])
        for sample in [] if self.format_only else data_samples:
            maps = sample['gt_sem_seg']['data'], sample['pred_sem_seg']['data']
            self.results.append(Confusion.of(*maps, count, self.ignore_index))
        with replaced(self, format_only=True):  # It writes any label maps.
            super().process(data_batch, data_samples)

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        if self.format_only:
            return super().compute_metrics(results)
        right, true, predicted = Confusion.total(results).areas()
        if not self.score_absent:
            predicted = predicted * (true > 0)
        areas = right, true + predicted - right, predicted, true
        exact = tuple(torch.from_numpy(x).double() for x in areas)
        metrics = super().compute_metrics([exact])
        if not self.score_absent:
            self._explain_missed(np.flatnonzero((true > 0) & (predicted == 0)))
        return metrics

    def _explain_missed(self, missed: np.ndarray) -> None:
        hub = MessageHub.get_current_instance()
        trained = hub.get_info(TRAINED_CLASSES, missed)
        was_seen = np.isin(missed, trained)
        advice = {
            'No training crop has had a pixel of it: label some.': ~was_seen,
            'If that lasts, train for longer, or at a larger scale.': was_seen,
        }
        classes = self.dataset_meta['classes']
        for text, applies in advice.items():
            if names := [repr(classes[x]) for x in missed[applies]]:
                message = f'The model never predicts {abbreviate(names, 12)}.'
                print_log(f'{message} {text}', 'current', logging.WARNING)
