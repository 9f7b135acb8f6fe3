"""The mapping between the pixel values of masks and class labels."""

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from mmdicattn.validation import check_choice, is_finite

from .masks import (
    BACKGROUND,
    IGNORED,
    MAX_CLASSES,
    NO_DATA,
    UNCOVERED,
    MaskValues,
    PixelValue,
    format_value,
    format_values,
)
from .overlays import BACKGROUNDS
from .problems import BadData

FORMS = 'values', 'palette', 'colours', 'names', 'shapes'
EXIF_MODES = 'shown', 'stored'


class Encoding:
    """Maps mask values to labels, and labels back to a mask.

    Args:
        palette: Each class's colour, by which a colour mask is read.
        form: What the masks hold. 'values' are grey levels or a palette's
            indices, and 'palette' checks that those agree with ``palette``.
            'colours' reads every file by its colours, and 'names' by the
            class names that its source gives, as does 'shapes' for drawn
            labels.
        values: Each class's value. They count from 0 by default.
        ignore: The values and colours that mean "not labelled".
        exif: Whether masks follow a rotated photo as 'shown' or as 'stored'.
        threshold: For two classes, the grey level at which the second begins.
        one_bit: Whether the masks are black and white files of 1 bit.
        names: The classes' names, for the forms 'names' and 'shapes'.
        uncovered: The class of the pixels outside all shapes. By default they
            are not labelled.
        class_property: The one that holds a GeoJSON feature's class.
    """

    def __init__(
        self,
        palette: Sequence[Sequence[int]],
        form: str = 'values',
        values: Sequence[int] | None = None,
        ignore: Sequence[Any] | None = None,
        exif: str | None = None,
        threshold: Any = None,
        one_bit: bool = False,
        names: Sequence[str] = (),
        uncovered: str | None = None,
        class_property: str | None = None,
    ) -> None:
        count = len(palette)
        if not 2 <= count <= MAX_CLASSES:
            raise ValueError(
                f'A set needs 2 to {MAX_CLASSES:,} classes, with the '
                f'background as one of them, and this has {count:,}.'
            )
        if form not in FORMS or exif not in (None, *EXIF_MODES):
            raise ValueError(
                f'form must be one of {FORMS} and exif one of {EXIF_MODES}, '
                f'got {form!r} and {exif!r}.'
            )
        if threshold is not None and not (
            count == 2 and is_finite(threshold) and threshold > 0
        ):
            raise ValueError(
                'A threshold is a number above 0 that parts two classes, got '
                f'{threshold!r} for {count}.'
            )
        self.form, self.exif, self.threshold = form, exif, threshold
        self.one_bit = one_bit
        self.names, self.uncovered = [*names], uncovered
        self.class_property = class_property
        self.palette = [tuple(map(int, colour)) for colour in palette]
        self.values = list(range(count) if values is None else values)
        if ignore is None:
            is_used = 255 in self.values or form == 'colours' or threshold
            ignore = [] if is_used else [255]
        self.ignore = [tuple(x) if isinstance(x, list) else x for x in ignore]
        self.ignore_index = 255 if count <= 255 else 2**16 - 1
        self._check_values()
        self._by_name = {name: label for label, name in enumerate(names)}
        if form == 'shapes':
            self._by_name = self._drawn_names() | self._by_name
        self._labels: dict[PixelValue, int] = {
            **{colour: label for label, colour in enumerate(self.palette)},
            **{value: label for label, value in enumerate(self.values)},
            **dict.fromkeys([NO_DATA, *self.ignore], self.ignore_index),
        }

    @property
    def class_values(self) -> Sequence[PixelValue]:
        """The value or the colour that stands for each class in the masks."""
        return self.palette if self.form == 'colours' else self.values

    def settings(self) -> dict[str, Any]:
        names: Any = 'form', 'values', 'ignore', 'exif'
        optional = 'threshold', 'one_bit', 'uncovered', 'class_property'
        names += (*(x for x in optional if getattr(self, x)),)
        return {name: getattr(self, name) for name in names}

    def labels(self, mask: MaskValues) -> np.ndarray:
        """Return the label of each of a mask's distinct values."""
        dtype = np.min_scalar_type(self.ignore_index)
        # A file's nodata value is ignored, unless it was made a class.
        known: Any = {mask.nodata: self.ignore_index, **self._labels}
        if self.threshold:
            labels = (np.max(mask.colours, 1) >= self.threshold).astype(dtype)
            is_blank = [known.get(x) == 255 for x in mask.numbers]
            return np.where(is_blank, 255, labels).astype(dtype)
        found: Any = self._numbers_or_colours(mask)
        if self.form in ('names', 'shapes'):
            found = self._names(mask, known)
            known = {**known, **self._by_name}
        if unknown := [x for x in found if x not in known]:
            is_value = isinstance(unknown[0], int)
            same = [x for x in self._labels if isinstance(x, int) == is_value]
            raise BadData(
                f'{mask.path} holds {format_values(unknown)}, which is no '
                f'class. The known {"values" if is_value else "colours"} are '
                f'{format_values((x for x in same if x != NO_DATA), 16)}. '
                'Correct the mask, or name it in the config as a class or '
                'under ignore (--classes and --ignore for new-config).'
            )
        return np.array([known[value] for value in found], dtype)

    def table(self, for_png: bool) -> np.ndarray:
        """Return what a mask holds for each label, and last for no label.

        A PNG cannot hold every ignored value, and gets a spare one instead.
        """
        known = self.class_values
        if self.one_bit:
            return np.array([*known, 0], bool)
        size = 2**8 if all(0 <= x < 256 for x in np.ravel(known)) else 2**16
        if self.form == 'colours':
            spare: Any = ((x,) * 3 for x in range(size))
            ignored: Any = (x for x in self.ignore if isinstance(x, tuple))
        else:
            spare = reversed(range(size))
            allowed = range(size) if for_png else range(NO_DATA, -NO_DATA)
            numbers = (x for x in self.ignore if isinstance(x, int))
            ignored = (x for x in numbers if x in allowed)
        unused = (x for x in chain(ignored, spare) if x not in known)
        table = np.array([*known, next(unused, known[0])])
        types = map(table.astype, ['u1', 'u2', 'i2', 'i4', 'i8'])
        return next(x for x in types if np.array_equal(x, table))

    def _drawn_names(self) -> dict[str, int]:
        """Return the labels of the names that every drawing may hold."""
        check_choice('uncovered', self.uncovered, [None, *self.names])
        labels = dict.fromkeys([IGNORED, UNCOVERED], self.ignore_index)
        if self.uncovered:
            labels[UNCOVERED] = self.names.index(self.uncovered)
        if background := background_of(self.names):
            labels[BACKGROUND] = self.names.index(background)
        return labels

    def _names(self, mask: MaskValues, known: Mapping[Any, int]) -> list[Any]:
        """A value without a name must be one that is ignored."""
        if not mask.names:
            raise BadData(
                f'The other masks name their classes, and {mask.path} does '
                'not. Export it as the others.'
            )
        found = [*zip(mask.names, mask.numbers, strict=True)]
        for name, number in found:
            if name in self._by_name or name in self.ignore:
                continue
            if name or known.get(number) != self.ignore_index:
                raise BadData(
                    f'{mask.path} has the class {name or number!r}, which is '
                    'not among the known ones. Correct its name, or add it to '
                    '--classes or to --ignore.'
                )
        return [name or number for name, number in found]

    def _numbers_or_colours(self, mask: MaskValues) -> Sequence[PixelValue]:
        if self.form == 'colours' or mask.kind == 'colour':
            return mask.colours
        if mask.is_packed and 1 not in self._labels:
            return mask.levels  # As in a set of 0 and 255, once compressed.
        if mask.kind == 'grey RGB':
            if not all(number in self._labels for number in mask.numbers):
                known = all(x in self._labels for x in mask.colours)
                return mask.colours if known else mask.numbers
            if all(colour in self._labels for colour in mask.colours):
                self._check_same_class(mask)
        if mask.kind == 'palette' and self.form == 'palette':
            self._check_same_class(mask)
        return mask.numbers

    def _check_same_class(self, mask: MaskValues) -> None:
        for number, colour in zip(mask.numbers, mask.colours, strict=True):
            both = {self._labels.get(number), self._labels.get(colour)}
            if len(both - {None}) > 1:
                raise BadData(
                    f'In {mask.path} the value {number} is one class, and '
                    f'its colour {format_value(colour)} another. Save it as '
                    'the other masks, or say which counts: --read values or '
                    '--read colours for new-config.'
                )

    def _check_values(self) -> None:
        if len(self.values) != len(self.palette):
            raise ValueError(
                f'There are {len(self.palette)} classes, and '
                f'{len(self.values)} values. Give one for each.'
            )
        values = [*self.class_values, *set(self.ignore)]
        if len(set(values)) < len(values):
            twice = next(x for x in values if values.count(x) > 1)
            raise ValueError(
                f'{format_value(twice)} stands for two classes, or a class '
                'and what is ignored. Give it one meaning.'
            )


def background_of(names: Sequence[str]) -> str | None:
    return next((name for name in names if name.lower() in BACKGROUNDS), None)


def stock_labels(meta: Mapping[str, Any]) -> np.ndarray:
    """Return the label that mmseg's datasets give each value of a byte."""
    labels = np.arange(256)
    if meta.get('reduce_zero_label'):
        labels = np.array([255, *range(254), 255])
    mapping = meta.get('label_map') or {}
    return np.array([mapping.get(x, x) for x in labels.tolist()], np.uint8)
