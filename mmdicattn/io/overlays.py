"""Labels over an image, in colours that can be told apart, and a legend."""

from collections.abc import Iterable, Sequence
from itertools import product
from typing import Any

import cv2
import numpy as np
from PIL import Image

from .lettering import HEIGHT, lettering

_MIN_DISTANCE, _MIN_CHROMA = 40, 15  # In CIELAB units.
_OPACITY = 0.55
_MAX_ENTRIES = 60
_NAME_WIDTH, _SWATCH, _GAP = 320, 14, 6
BACKGROUNDS = '_background_', '__background__', 'background', 'bg'


class Painter:
    """Draws the labels of one list of classes.

    A class keeps the palette's colour, unless that is grey or too like an
    earlier one. The background is not tinted, and unlabelled pixels, which
    have any higher label, are hatched.
    """

    def __init__(self, classes: Sequence[Any], palette: Any = None) -> None:
        self._names = [*map(str, classes), '(not labelled)']
        first = self._names[0].lower()
        has_background = len(classes) == 2 or first in BACKGROUNDS
        start = int(has_background)
        wanted = [] if palette is None else palette[start : len(classes)]
        tints = distinct_colours(len(classes) - start, wanted)
        grey = [(160, 160, 160)]
        colours = np.array([*grey * start, *tints, (0, 0, 0), (255,) * 3])
        # Each label's tint of each grey. The last two make the hatching.
        shares = np.rint(_OPACITY * colours).astype(np.uint8)[:, None]
        greys = np.arange(256)[:, None]
        table = shares + np.rint((1 - _OPACITY) * greys).astype(np.uint8)
        table[:start] = greys
        self._table = table.reshape(-1, 3)
        self._entries: dict[int, Image.Image] = {}

    def overlay(self, base: Image.Image, labels: np.ndarray) -> Image.Image:
        blank = len(self._names) - 1
        index = np.minimum(labels, blank, dtype=np.int32)
        if (is_blank := index == blank).any():
            y, x = np.ogrid[: len(labels), : labels.shape[1]]
            index += is_blank & ((y + x) % 6 < 3)
        index <<= 8
        index += np.asarray(base.convert('L'))
        return Image.fromarray(self._table.take(index, axis=0))

    def with_legend(
        self, picture: Image.Image, labels: Iterable[int]
    ) -> Image.Image:
        """Name these labels below the picture, in as many rows as it takes."""
        shown = self._distinct(labels)
        for label in shown[:_MAX_ENTRIES]:
            if label not in self._entries:  # Lettering is slow.
                self._entries[label] = _entry(*self.swatches([label])[0])
        entries = [self._entries[label] for label in shown[:_MAX_ENTRIES]]
        if more := len(shown[_MAX_ENTRIES:]):
            entries.append(_entry(None, f'and {more} more'))
        zoom = 2 if picture.width > 1200 else 1
        widest = max((x.width for x in entries), default=0)
        width = max(picture.width // zoom, widest + _GAP)
        places, x, y = [], _GAP, _GAP
        for entry in entries:
            if x + entry.width > width:
                x, y = _GAP, y + HEIGHT + _GAP
            places.append((x, y))
            x += entry.width + _GAP
        legend = Image.new('RGB', (width, y + HEIGHT + _GAP), 'white')
        for entry, place in zip(entries, places, strict=True):
            legend.paste(entry, place)
        legend = legend.resize((zoom * width, zoom * legend.height))
        size = max(picture.width, legend.width), picture.height + legend.height
        page = Image.new('RGB', size, 'white')
        page.paste(picture)
        page.paste(legend, (0, picture.height))
        return page

    def swatches(self, labels: Iterable[int]) -> list[tuple[Image.Image, str]]:
        """Return a sample of each label's tint, with its name."""
        grey = Image.new('L', (_SWATCH, _SWATCH), 160)
        return [
            (self.overlay(grey, np.full(grey.size, x)), self._names[x])
            for x in self._distinct(labels)
        ]

    def _distinct(self, labels: Iterable[int]) -> list[int]:
        return sorted({min(int(x), len(self._names) - 1) for x in labels})


def as_picture(pixels: np.ndarray) -> np.ndarray:
    """Return RGB for BGR pixels, or for the first three of some bands."""
    if pixels.dtype == np.uint8 and pixels.shape[2] == 3:
        return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB)
    bands = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., [0, 0, 0]]
    low, high = np.percentile(bands[::3, ::3], [2, 98], axis=(0, 1))
    levels = (bands - low) / np.where(high > low, high - low, 1)
    return (255 * levels.clip(0, 1)).astype(np.uint8)


def distinct_colours(
    count: int, wanted: Sequence[Any] = (), taken: Iterable[Any] = ()
) -> list[tuple[int, ...]]:
    """Keep each wanted colour that stands out, and choose the others.

    Each new one is the farthest from the greys and from all that are in use.
    """
    chosen: dict[int, Any] = {}
    used = _lab([(0, 0, 0), *taken])
    # The more classes there are, the nearer their colours must lie.
    least = _MIN_DISTANCE * min((8 / max(count, 1)) ** (1 / 3), 1)
    for index, colour in enumerate(wanted):
        lab = _lab([colour])
        is_grey = np.linalg.norm(lab[0, 1:]) < _MIN_CHROMA
        if not is_grey and np.linalg.norm(used - lab, axis=1).min() >= least:
            chosen[index], used = colour, np.vstack([used, lab])

    spare = np.array([*product(range(15, 256, 12), repeat=3)])
    spare_lab = _lab(spare)
    room = np.linalg.norm(spare_lab[:, 1:], axis=1)  # The distance from grey.
    for lab in used:
        room = np.minimum(room, np.linalg.norm(spare_lab - lab, axis=1))
    for index in (x for x in range(count) if x not in chosen):
        chosen[index], lab = spare[room.argmax()], spare_lab[room.argmax()]
        room = np.minimum(room, np.linalg.norm(spare_lab - lab, axis=1))
    return [tuple(map(int, chosen[index])) for index in range(count)]


def _lab(colours: Any) -> np.ndarray:
    """Lightness counts half, as the image under a tint varies it too."""
    rgb = np.array(colours, np.float32)[None] / 255
    return cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab)[0] * [0.5, 1, 1]


def _entry(swatch: Image.Image | None, name: str) -> Image.Image:
    text, left = lettering(name, _NAME_WIDTH), _SWATCH + _GAP
    entry = Image.new('RGB', (left + text.width + _GAP, HEIGHT), 'white')
    if swatch:
        entry.paste(swatch, (0, 1))
    entry.paste('black', (left, 0), text)
    return entry
