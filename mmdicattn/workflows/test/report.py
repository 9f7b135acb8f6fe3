"""``test --report``: where a model fails, on one page."""

import heapq
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.evaluator import BaseMetric
from PIL import Image
from torch import Tensor

from mmdicattn.engine.confusion import Confusion
from mmdicattn.io.overlays import Painter, as_picture
from mmdicattn.io.pages import write_page
from mmdicattn.io.sheets import Cell, Row, fit
from mmdicattn.io.writer import Writer

_NUM_SHOWN = 12
_MAX_MATRIX = 30  # With more classes, those with the most errors are shown.
_SIZE = 320, 260
_RED = 230, 20, 20


class Report(BaseMetric):
    """Counts each sample's confusions, and keeps pictures of the worst.

    The worst have the lowest mIoU or, for a classifier, the highest score of a
    wrong class.
    """

    def __init__(
        self,
        writer: Writer,
        path: Path,
        checkpoint: str,
        split: str,
        is_bgr: bool,
        note: str = '',
    ) -> None:
        super().__init__(collect_device='gpu', prefix='report')
        self._writer, self._path, self._is_bgr = writer, path, is_bgr
        self._heading = dict(checkpoint=checkpoint, split=split, note=note)
        self._worst: list[tuple[float, int]] = []  # A heap of results.

    def process(self, data_batch: Any, data_samples: Sequence[Any]) -> None:
        count, images = len(self.dataset_meta['classes']), data_batch['inputs']
        if isinstance(data_batch['data_samples'][0], list | tuple):
            images = images[0]  # One list for each test-time augmentation.
        for image, sample in zip(images, data_samples, strict=True):
            true, predicted = _labels(sample)
            confusion = Confusion.of(true, predicted, count)
            error = _mean_error(confusion)
            if 'pred_score' in sample:
                error *= float(sample['pred_score'].max())
            name = (
                sample.get('img_path') or f'sample {sample.get("sample_idx")}'
            )
            result = dict(name=str(name), confusion=confusion, error=error)
            self.results.append(result)
            heapq.heappush(self._worst, (error, len(self.results) - 1))
            dropped = None
            if len(self._worst) > _NUM_SHOWN:
                dropped = self.results[heapq.heappop(self._worst)[1]]
                dropped.pop('pictures', None)
            if error and dropped is not result:
                result['pictures'] = self._shrunk(image, true, predicted)

    def compute_metrics(self, results: list[Any]) -> dict[str, float]:
        classes = list(self.dataset_meta['classes'])
        confusion = Confusion.total([x['confusion'] for x in results])
        right, true, predicted = confusion.areas()
        order = np.argsort(2 * right - true - predicted, kind='stable')
        occurring = (x for x in order.tolist() if true[x] + predicted[x])
        shown = sorted(islice(occurring, _MAX_MATRIX))
        with np.errstate(invalid='ignore'):
            shares = confusion.among(shown) / true[shown, None]
        worst = [result for result in results if 'pictures' in result]
        worst = heapq.nlargest(_NUM_SHOWN, worst, key=lambda x: x['error'])
        painter = Painter(classes, self.dataset_meta.get('palette'))
        with self._writer.file(self._path) as path:
            write_page(
                path,
                Path(__file__).with_name('page.html'),
                **self._heading,
                count=len({x['name'] for x in results}),
                classes=classes,
                scores=confusion.scores(),
                missed=np.flatnonzero((true > 0) & (predicted == 0)),
                shown=shown,
                shares=shares,
                rows=[_row(result, classes, painter) for result in worst],
                legend=_legend(worst, painter),
            )
        return {}

    def _shrunk(self, image: Any, *labels: Tensor) -> list[Any]:
        maps = [x.cpu().numpy() for x in labels]
        if image.ndim != 3:  # A cloud.
            return [None, *maps]
        pixels = image.permute(1, 2, 0).numpy()
        is_rgb = pixels.dtype == np.uint8 and not self._is_bgr
        picture = fit(pixels if is_rgb else as_picture(pixels), *_SIZE)
        if maps[0].ndim == 2:
            rows, columns = (
                (np.arange(new) + 0.5) * old // new
                for old, new in zip(
                    maps[0].shape, picture.size[::-1], strict=True
                )
            )
            maps = [
                x[np.ix_(rows.astype(int), columns.astype(int))] for x in maps
            ]
        return [picture, *maps]


def _labels(sample: Any) -> tuple[Tensor, Tensor]:
    if 'gt_sem_seg' not in sample:
        return sample['gt_label'], sample['pred_label']
    return sample['gt_sem_seg']['data'][0], sample['pred_sem_seg']['data'][0]


def _mean_error(confusion: Confusion) -> float:
    """Return one minus the mean IoU of the classes that a sample has."""
    scores = confusion.scores()
    ious = scores['IoU'][scores['Share'] > 0]
    return 1 - ious.mean() if ious.size else 0.0


def _row(result: Any, classes: Sequence[str], painter: Painter) -> Row:
    picture, true, predicted = result['pictures']
    if true.ndim < 2:
        due, found = classes[true[0]], classes[predicted[0]]
        title = f'{result["name"]}: {due}, taken for {found}'
        note = f'score {result["error"]:.2f}'
        return Row(title, [Cell(picture, note)] if picture else [])
    errors = np.array(picture.convert('L').convert('RGB'))
    errors[(true != predicted) & (true < len(classes))] = _RED
    return Row(
        f'{result["name"]}: mIoU {100 * (1 - result["error"]):.1f}',
        [
            Cell(picture, 'Image'),
            Cell(painter.overlay(picture, true), 'Truth'),
            Cell(painter.overlay(picture, predicted), 'Prediction'),
            Cell(Image.fromarray(errors), 'Errors'),
        ],
    )


def _legend(worst: Sequence[Any], painter: Painter) -> list[tuple[Any, str]]:
    maps = (
        x for result in worst for x in result['pictures'][1:] if x.ndim == 2
    )
    return painter.swatches(x for labels in maps for x in np.unique(labels))
