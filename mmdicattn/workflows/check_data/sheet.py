"""A contact sheet of samples with their labels, to check by eye."""

import math
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from mmdicattn.io.dataset_checker import Sample
from mmdicattn.io.overlays import Painter, as_picture
from mmdicattn.io.sheets import Cell, Row, draw_sheet, fit

_TILE = 200, 160
_COLUMNS = 6
_MAX_SAMPLES = 18  # For each split.


class Sheet:
    """Keeps samples spread over each split, and the first of each class."""

    def __init__(self) -> None:
        self._samples: dict[str, list[list[Cell]]] = defaultdict(list)
        self._painter: Painter | None = None
        self._labels: set[int] = set()

    def __bool__(self) -> bool:
        return bool(self._samples)

    def offer(
        self, split: str, sample: Sample, dataset: Any, index: int
    ) -> None:
        image, labels = sample.preview, sample.labels
        if image is None or labels is None:
            return
        stride = math.ceil(len(dataset) / _COLUMNS)
        is_wanted = index % stride == 0 or sample.has_new_class
        if not is_wanted or len(self._samples[split]) >= _MAX_SAMPLES:
            return
        is_rgb = image.dtype == np.uint8 and image.shape[2] == 3
        tile = fit(image if is_rgb else as_picture(image), *_TILE)
        name, metainfo = Path(sample.name).name, dataset.metainfo
        classes = metainfo.get('classes') or []
        if labels.ndim:
            overlay = self._overlay(tile, labels, metainfo)
            cells = [Cell(tile, name), Cell(overlay, 'its labels')]
        else:
            label = classes[labels] if classes else labels
            cells = [Cell(tile, name, str(label))]
        self._samples[split].append(cells)

    def draw(self) -> Image.Image:
        rows = []
        for split, samples in self._samples.items():
            cells = [cell for sample in samples for cell in sample]
            for start in range(0, len(cells), _COLUMNS):
                title = '' if start else split
                rows.append(Row(title, cells[start : start + _COLUMNS]))
        sheet, painter = draw_sheet(rows), self._painter
        return painter.with_legend(sheet, self._labels) if painter else sheet

    def _overlay(
        self, tile: Image.Image, labels: np.ndarray, metainfo: Any
    ) -> Image.Image:
        if self._painter is None:
            self._painter = Painter(metainfo['classes'], metainfo['palette'])
        nearest = Image.Resampling.NEAREST
        small = np.array(Image.fromarray(labels).resize(tile.size, nearest))
        self._labels.update(np.unique(small).tolist())
        return self._painter.overlay(tile, small)
