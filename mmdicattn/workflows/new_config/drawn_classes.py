"""The classes of drawn labels, and what became of their shapes."""

from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from mmdicattn.io.drawn import DrawnLabels, geojson
from mmdicattn.io.encoding import Encoding, background_of
from mmdicattn.io.masks import BACKGROUND, IGNORED, UNCOVERED
from mmdicattn.io.overlays import distinct_colours
from mmdicattn.io.problems import BadData, abbreviate
from mmdicattn.io.scan import MaskStats

from .class_list import ClassList


class Tally:
    """Counts the shapes of a set, as its images are scanned."""

    def __init__(self) -> None:
        self.format: Any = None
        self.declared: dict[str, None] = {}  # The export's classes, in order.
        self.pixels, self._notes = Counter[str](), Counter[str]()
        self._shapes: set[tuple[Path, str]] = set()
        self._files: set[Path] = set()
        self._overlaps = self._boxes = self._features = 0

    def add(self, source: DrawnLabels, stats: MaskStats) -> None:
        self.format, drawing = source.format, source.drawing
        path = stats.values.path
        self.pixels.update(
            dict(zip(stats.values.names, stats.pixels.tolist(), strict=True))
        )
        self._overlaps += source.overlaps
        self._boxes += sum(figure.is_box for figure in drawing.figures)
        self._shapes.update((path, figure.where) for figure in drawing.figures)
        is_new = path not in self._files
        if is_new:
            self.declared |= dict.fromkeys(self.format.classes(path))
            if self.format is geojson:
                self._features += geojson.count_features(path)
        if is_new or self.format is not geojson:  # Rasters may share one file.
            self._notes.update(drawing.notes)
        self._files.add(path)

    def describe(self, encoding: Encoding) -> Iterator[str]:
        total = self.pixels.total()
        count, title = len(self._shapes), self.format.TITLE
        yield f'The labels are of {title}. Shapes: {count:,}.'
        if self._overlaps:
            yield (
                'Shapes of two classes overlap in '
                f'{self._overlaps / total:.1%} of the pixels, where the '
                f'{self.format.WINNER} one wins.'
            )
        if uncovered := self.pixels[UNCOVERED]:
            share = f'No shape covers {uncovered / total:.1%} of the pixels'
            if encoding.uncovered:
                yield (
                    f'{share}, so they are {encoding.uncovered!r}. If they '
                    'are not labelled, pass --partial.'
                )
            else:
                yield f'{share}, so they are not labelled.'
        if self._boxes:
            yield f'Boxes, which are filled whole: {self._boxes:,}.'
        if (missed := self._features - len(self._shapes)) > 0:
            yield f'Features that lie on no image: {missed:,}.'
        for note, count in self._notes.items():
            yield f'{note.capitalize()}, which add no shape: {count:,}.'
        if unused := [repr(x) for x in self.declared if x not in self.pixels]:
            yield f'No shape is of {abbreviate(unused)}.'


def drawn_classes(
    tally: Tally,
    listed: ClassList | None,
    ignore: Sequence[str],
    partial: bool,
    exif: str | None,
    class_property: str | None,
) -> tuple[list[str], Encoding]:
    """Return the classes' names, and how the shapes map to them."""
    drawn = {*tally.pixels} - {UNCOVERED, IGNORED}
    names = [
        x
        for x in dict.fromkeys([*tally.declared, *sorted(drawn)])
        if x in drawn
    ]
    names = listed.names if listed else names
    ignore = [word for word in ignore if word != 'none']
    if unknown := {*ignore} - {*names, *drawn, *tally.declared}:
        raise BadData(
            f'--ignore {min(unknown)!r} is no class of these labels, which '
            f'are {abbreviate(names, 12)}. For the pixels outside all shapes, '
            'pass --partial.'
        )
    colours = (
        dict(zip(listed.names, listed.colours or [], strict=False))
        if listed
        else {}
    )
    names = [name for name in names if name not in ignore]
    uncovered = None
    if tally.pixels[UNCOVERED] and not partial:
        uncovered = background_of(names) or BACKGROUND
        if uncovered in ignore:
            raise BadData(f'Pass --partial beside --ignore {uncovered}.')
        if uncovered not in names or not listed:
            names = [uncovered, *(x for x in names if x != uncovered)]
    if len(names) < 2:
        raise BadData(
            f'The shapes are all of {abbreviate(names) or "ignored classes"}, '
            'and a model needs two classes. Draw the background too.'
        )
    spare = iter(distinct_colours(len(names), taken=colours.values()))
    return names, Encoding(
        [colours.get(name) or next(spare) for name in names],
        'shapes',
        ignore=ignore,
        exif=exif,
        names=names,
        uncovered=uncovered,
        class_property=class_property,
    )
