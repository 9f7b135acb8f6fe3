"""A card for each atom: its maps, its patches and its classes."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from ._maps import Legend
from ._tally import PATCHES, AtomUse, Tally
from ._tiles import Cell, Row, fit, heat

_SIDE, _MAP_WIDTH, _STEP = 48, 64, 50
_CARD = _MAP_WIDTH + PATCHES * _STEP, _STEP + _SIDE
_COLUMNS = 4


class Card(NamedTuple):
    """The picture's upper row is of the weights, and the lower the codes."""

    atom: int
    picture: Image.Image
    classes: dict[str, str]  # By weight and by code.


def draw_cards(
    tallies: Sequence[Tally],
    count: int,
    legend: Legend,
    load: Callable[[int], np.ndarray],
) -> dict[str, list[Card]]:
    """Draw each block's ``count`` most influential atoms."""
    cards: dict[str, list[Card]] = {}
    wanted = defaultdict(list)  # By image, so that each is loaded once.
    for tally in (tally for tally in tallies if tally.uses):
        served = {name: use.classes() for name, use in tally.uses.items()}
        order = tally.influence().argsort(descending=True, stable=True)
        for atom in order[:count].tolist():
            canvas = Image.new('RGB', _CARD, 'white')
            classes = {k: _listed(v[atom], legend) for k, v in served.items()}
            cards.setdefault(tally.name, []).append(
                Card(atom, canvas, classes)
            )
            for row, use in enumerate(tally.uses.values()):
                for rank in range(int(use.scores[atom].count_nonzero())):
                    image = int(use.places[atom, rank, 0])
                    wanted[image].append((canvas, row, use, atom, rank))
    for image, jobs in wanted.items():
        picture = load(image)
        whole, small = (
            Image.fromarray(picture),
            fit(picture, _MAP_WIDTH, _SIDE),
        )
        for canvas, row, use, atom, rank in jobs:
            corner = _MAP_WIDTH + 2 + rank * _STEP, row * _STEP
            canvas.paste(_patch(whole, use, atom, rank), corner)
            if rank == 0:
                tile, _ = heat(small, use.maps[atom].numpy())
                canvas.paste(tile, (_MAP_WIDTH - tile.width, row * _STEP))
    return cards


def as_rows(cards: Sequence[Card]) -> list[Row]:
    cells = [
        Cell(
            picture,
            f'{atom} · weight: {classes["weight"] or "–"}',
            f'code: {classes["code"] or "–"}',
        )
        for atom, picture, classes in cards
    ]
    starts = range(0, len(cells), _COLUMNS)
    return [Row('', cells[start : start + _COLUMNS]) for start in starts]


def _listed(ratios: dict[int, float], legend: Legend) -> str:
    return ', '.join(f'{legend.name(c)} ×{r:.1f}' for c, r in ratios.items())


def _patch(
    picture: Image.Image, use: AtomUse, atom: int, rank: int
) -> Image.Image:
    """A token's pixels, framed, among those of its eight neighbours."""
    _, y, x, height, width = use.places[atom, rank].tolist()
    down, across = 1.5 * height, 1.5 * width
    crop = picture.crop((x - across, y - down, x + across, y + down))
    tile = crop.resize((_SIDE, _SIDE), Image.Resampling.BILINEAR)
    first, last = _SIDE // 3 - 1, 2 * _SIDE // 3
    ImageDraw.Draw(tile).rectangle((first, first, last, last), None, 'white')
    return tile
