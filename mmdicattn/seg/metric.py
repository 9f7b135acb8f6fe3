"""mmseg's ``IoUMetric``, which also names the classes that a model misses."""

import logging
from typing import Any

from mmengine.logging import print_log
from mmseg import evaluation

from mmdicattn.io.problems import abbreviate
from mmdicattn.registry import METRICS


@METRICS.register_module()
class IoUMetric(evaluation.IoUMetric):
    """It takes mmseg's arguments, and warns of classes never predicted."""

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        metrics = super().compute_metrics(results)
        if not self.format_only:
            _, _, predicted, true = map(sum, zip(*results, strict=True))
            classes = zip(
                self.dataset_meta['classes'], predicted, true, strict=True
            )  # type: ignore[call-overload]
            if missed := [
                repr(x) for x, found, due in classes if due and not found
            ]:
                print_log(
                    f'The model never predicts {abbreviate(missed, 12)}. If '
                    'that lasts, train for longer, at a larger scale, or with '
                    'a higher class_weight.',
                    'current',
                    logging.WARNING,
                )
        return metrics
