"""Overlays can be read: their colours differ, and their names are drawn."""

from itertools import combinations

import cv2
import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image

from mmdicattn.io import lettering
from mmdicattn.io.overlays import Painter, distinct_colours

GREENS = [(20, 200 + 5 * i, 20) for i in range(8)]
GREY = Image.new('L', (8, 1), 128)


@pytest.mark.parametrize('palette', [None, GREENS, [(0, 0, 0)] * 8])
def test_eight_classes_are_far_apart_whatever_the_palette(palette):
    picture = Painter('abcdefgh', palette).overlay(GREY, np.arange(8)[None])
    lab = cv2.cvtColor(np.float32(picture) / 255, cv2.COLOR_RGB2Lab)[0]
    assert min(np.linalg.norm(a - b) for a, b in combinations(lab, 2)) > 20


def test_a_good_palette_is_kept_and_every_class_has_its_own_colour():
    good = [(255, 0, 0), (0, 160, 0), (0, 0, 255)]
    assert distinct_colours(3, good) == good
    assert len(set(distinct_colours(4096))) == 4096


def test_the_background_of_two_classes_is_not_tinted():
    painter = Painter(['ground', 'crack'], [(0, 0, 255), (255, 0, 0)])
    pixels = np.array(painter.overlay(GREY, np.arange(8)[None] % 2))[0]
    assert (pixels[0] == 128).all() and pixels[1, 0] > 2 * pixels[1, 2]


def test_the_legend_holds_each_shown_class_and_covers_nothing():
    painter = Painter([f'a rather long name {i}' for i in range(8)])
    picture = painter.overlay(Image.new('L', (8, 1), 160), np.arange(8)[None])
    page = np.array(painter.with_legend(picture, [1, 5, 6]))
    assert np.array_equal(page[:1, :8], picture)
    in_legend = {*map(tuple, page[1:].reshape(-1, 3))}
    found = [i for i, x in enumerate(page[0, :8]) if tuple(x) in in_legend]
    assert found == [1, 5, 6]


@pytest.fixture
def installed(monkeypatch):
    paths, manager = [], font_manager.fontManager
    monkeypatch.setattr(font_manager, 'findSystemFonts', lambda: paths)
    monkeypatch.setattr(manager, 'ttflist', [*manager.ttflist])
    caches = lettering._family, lettering._installed_fonts
    [x.cache_clear() for x in caches]
    yield paths
    [x.cache_clear() for x in caches]


def test_a_script_is_drawn_in_an_installed_font(installed, tmp_path):
    pen, font = TTGlyphPen(None), FontBuilder(1000)
    pen.moveTo((0, 0))
    for corner in (0, 800), (900, 800), (900, 0):
        pen.lineTo(corner)
    pen.closePath()
    font.setupGlyphOrder(names := ['.notdef', 'block'])
    font.setupCharacterMap({ord('道'): 'block'})
    font.setupGlyf(
        dict(zip(names, [TTGlyphPen(None).glyph(), pen.glyph()], strict=True))
    )
    font.setupHorizontalMetrics(dict.fromkeys(names, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable(dict(familyName='Blocks', styleName='Regular'))
    font.setupOS2()
    font.setupPost()
    font.save(path := tmp_path / 'blocks.ttf')
    installed.append(str(path))
    assert (np.array(lettering.lettering('a 道', 99)) == 255).sum() > 70


def test_a_letter_without_a_font_is_drawn_as_its_code(installed):
    with pytest.warns(UserWarning, match='No installed font'):
        drawn = lettering.lettering('道', 99)
    assert np.array_equal(drawn, lettering.lettering(r'\u9053', 99))
    assert lettering.lettering(r'$\frac$' * 99, 99).width <= 99
