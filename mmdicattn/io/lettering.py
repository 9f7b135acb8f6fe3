"""Drawing a line of text in any script for which a font is installed."""

import warnings
from functools import cache, lru_cache

import numpy as np
from matplotlib import font_manager
from matplotlib.font_manager import FontProperties
from PIL import Image

HEIGHT = 16
_SIZE, _BASELINE = 12, 12
_FAMILY = 'DejaVu Sans'  # matplotlib ships it.


def printable(text: str) -> str:
    """Replace the bytes of a file name that are not UTF-8."""
    return text.encode(errors='replace').decode()


@lru_cache(maxsize=1024)
def lettering(text: str, limit: int, weight: str = 'normal') -> Image.Image:
    """Return the text as a mask, shortened to ``limit`` pixels."""
    from matplotlib.backends.backend_agg import RendererAgg  # Slow to import.

    text = ' '.join(printable(text).split())[:200]
    text = ''.join(x if _family(x) else ascii(x)[1:-1] for x in text)
    families = dict.fromkeys([_FAMILY, *filter(None, map(_family, text))])
    font = FontProperties(family=[*families], size=_SIZE, weight=weight)
    canvas = RendererAgg(max(limit, 1), HEIGHT, dpi=72)

    def width() -> float:
        return canvas.get_text_width_height_descent(text, font, False)[0]

    while (used := width()) > limit and text[1:]:
        text = text[:-2] + '…'
    canvas.draw_text(canvas.new_gc(), 0, _BASELINE, text, font, 0)
    ink = np.asarray(canvas.buffer_rgba())[:, : int(used) + 2, 3]
    return Image.fromarray(ink.copy())


@cache
def _family(character: str) -> str | None:
    """Name a font family that has the character."""
    shipped = font_manager.findfont(FontProperties(family=[_FAMILY]))
    if font_manager.get_font(shipped).get_char_index(ord(character)):
        return _FAMILY
    for font in _installed_fonts():
        if font_manager.get_font(font.fname).get_char_index(ord(character)):
            return font.name
    warnings.warn(
        'No installed font has all the letters of the names, so some are '
        "drawn as codes. Install one for their script, such as Noto's.",
        stacklevel=1,
    )
    return None


@cache
def _installed_fonts() -> list[font_manager.FontEntry]:
    """List the upright fonts, also those newer than matplotlib's own list."""
    manager, paths = font_manager.fontManager, font_manager.findSystemFonts()
    for path in {*paths} - {font.fname for font in manager.ttflist}:
        try:
            manager.addfont(path)
        except (OSError, RuntimeError):  # A bitmap font, or a damaged one.
            continue
    fonts = (x for x in manager.ttflist if x.fname in paths)
    regular = (x for x in fonts if (x.style, x.weight) == ('normal', 400))
    return sorted(regular, key=lambda x: ('Sans' not in x.name, x.name))
