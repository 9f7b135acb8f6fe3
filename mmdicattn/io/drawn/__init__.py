"""Labels that were drawn as shapes, behind the interface of masks."""

import math
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from mmdicattn.io.masks import BLACK, MAX_CLASSES, UNCOVERED, Mask, MaskValues
from mmdicattn.io.problems import BadData, LimitExceeded
from mmdicattn.io.reader import Header, apply_orientation
from mmdicattn.io.tiles import Shape, Window, as_text, chunks, shape_of, whole

from .export import format_of
from .shapes import MAX_CANVAS, Drawing


class DrawnLabels:
    """The ``LabelSource`` of an image's shapes, filled window by window.

    Attributes:
        overlaps: The pixels so far in which a class has covered another.
    """

    def __init__(
        self,
        path: Path,
        image: Header,
        exif: str | None,
        class_property: str | None,
    ) -> None:
        self._path, self._image, self._exif = path, image, exif
        self._class_property, self.format = class_property, format_of(path)
        self.shape, self.overlaps = image.shape, 0
        self.has_windows = math.prod(image.shape) > 4 * MAX_CANVAS

    @property
    def cache_key(self) -> Any:
        if not self._path.exists():
            return None
        return repr(self._image), self.format.classes(self._path)

    @cached_property
    def drawing(self) -> Drawing:
        return self.format.read(self._path, self._image, self._class_property)

    def chunks(self) -> list[Window]:
        return chunks(self.shape, square=self.has_windows)

    def read(self, window: Window | None = None) -> Mask:
        window = window or whole(self.shape)
        if self._turn == 1:
            return Mask(self._values, self._fill(window))
        return Mask(self._values, self._turned[window])

    @cached_property
    def _turned(self) -> np.ndarray:
        return apply_orientation(self._fill(whole(self._canvas)), self._turn)

    def _fill(self, window: Window) -> np.ndarray:
        labels, boxes = np.zeros(shape_of(window), np.uint16), self._boxes
        starts, stops = zip(*((x.start, x.stop) for x in window), strict=True)
        seen = np.hstack(
            [np.maximum(boxes[:, :2], starts), np.minimum(boxes[:, 2:], stops)]
        )
        numbers = {name: i for i, name in enumerate(self._values.names)}
        for index in np.flatnonzero((seen[:, :2] < seen[:, 2:]).all(1)):
            figure, part = self.drawing.figures[index], seen[index].tolist()
            # Most rasterisers round otherwise where a canvas cuts a shape.
            box = boxes[index].tolist()
            if (
                self.drawing.is_map
                or math.prod(shape_of(_window(box))) > MAX_CANVAS
            ):
                box = part
            inside = figure.fill(_window(box))[_window(part, box)] > 0
            target = labels[_window(part, starts)]
            number = numbers[figure.name]
            self.overlaps += int(
                np.count_nonzero(inside & (target != 0) & (target != number))
            )
            np.putmask(target, inside, number)
        return labels

    @cached_property
    def _values(self) -> MaskValues:
        names = UNCOVERED, *sorted({x.name for x in self.drawing.figures})
        if len(names) > MAX_CLASSES:
            raise LimitExceeded(
                f'{self._path} has {len(names):,} classes on one image, past '
                f'the limit of {MAX_CLASSES:,}.'
            )
        numbers, colours = tuple(range(len(names))), (BLACK,) * len(names)
        return MaskValues(self._path, 'drawn', numbers, colours, names)

    @cached_property
    def _boxes(self) -> np.ndarray:
        """The top, left, bottom and right of what each shape may cover."""
        figures, size = self.drawing.figures, np.array(self._canvas * 2)
        bounds = np.array([x.bounds for x in figures]).reshape(-1, 4)[
            :, [1, 0, 3, 2]
        ]
        is_off = (bounds[:, :2] > size[:2]).any(1) | (bounds[:, 2:] < 0).any(1)
        is_far = (abs(bounds - size / 2) > 2 * size + 64).any(1)
        if not self.drawing.is_map and (is_bad := is_off | is_far).any():
            raise BadData(
                f'In {self._path}, {figures[is_bad.argmax()].where} lies '
                f'outside {self._image.path}, which is '
                f'{as_text(self.shape)}. Correct or remove it.'
            )
        return (np.floor(bounds) + [-1, -1, 2, 2]).clip(0, size).astype(int)

    @property
    def _canvas(self) -> Shape:
        return self.shape[::-1] if self._turn > 4 else self.shape

    @cached_property
    def _turn(self) -> int:
        """The EXIF orientation that the shapes still need."""
        image, drawing = self._image, self.drawing
        turn, drawn_on = image.orientation, drawing.shape or image.shape
        stored = image.shape[::-1] if turn > 4 else image.shape
        if drawn_on not in (image.shape, stored):
            raise BadData(
                f'{image.path} is {as_text(image.shape)}, but its labels in '
                f'{self._path} were drawn on {as_text(drawn_on)}. Use the '
                'image that was labelled.'
            )
        if turn == 1 or (drawing.shape and stored != image.shape):
            return 1 if drawn_on == image.shape else turn
        if self._exif is None and not drawing.is_upright:
            raise BadData(
                f'{image.path} is rotated by its EXIF tag ({turn}). If the '
                f'labels in {self._path} were drawn on the images as stored, '
                'pass --exif stored to new-config, and if as shown, --exif '
                'shown.'
            )
        return turn if self._exif == 'stored' and stored == image.shape else 1


def _window(box: Any, origin: Any = (0, 0)) -> Window:
    top, left, bottom, right = box
    y, x = origin[:2]
    return slice(top - y, bottom - y), slice(left - x, right - x)
