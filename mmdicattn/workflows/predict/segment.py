"""Segmenting images tile by tile, in one process or in several."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from mmengine.dist import all_gather_object, get_dist_info, is_main_process
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from mmdicattn.inference.predictor import Piece, Predictor
from mmdicattn.io.problems import BadData
from mmdicattn.io.raster import Raster
from mmdicattn.io.reader import open_image
from mmdicattn.io.tiles import Overview, Tile, Window, shape_of
from mmdicattn.runtime.inputs import Inputs

from .outputs import PREVIEW_SIDE, Outputs
from .threads import mapped

T = TypeVar('T')
_SECONDS_BETWEEN_LINES = 60
_SMALL_PIXELS = 2**24  # Two such images may be in memory at once.


def segment(
    model: Predictor, files: Inputs, outputs: Outputs
) -> list[dict[str, Any]]:
    """Write what is not yet done, and return a row for each readable image."""
    rank, processes = get_dist_info()
    plan = partial(_plan, model, files, outputs)
    work: dict[Path, _Work] = gather(plan, first_only=True)[0]
    # All share the tiles of a file that would keep one process far too long.
    limit = sum(x.pixels for x in work.values()) / processes / 2
    shared = [
        name
        for name, (pixels, tiles) in work.items()
        if pixels > limit and tiles >= min(processes, len(work) + 1)
    ]
    own = [name for name in work if name not in shared][rank::processes]

    small = [x for x in own if work[x].is_small]
    large = [*shared, *(x for x in own if not work[x].is_small)]

    def label(name: Path) -> None:
        path, left = files.root / name, work[name].pixels
        with files.noting_errors(name):
            for core in _label(model, path, name, outputs, name in shared):
                bar.add(pixels := math.prod(shape_of(core)))
                left -= pixels
        bar.add(left)  # Of an unreadable image.

    total = sum(work[name].pixels for name in [*shared, *own])
    with _Bar(total, quiet=rank > 0) as bar:
        for name in large:
            label(name)
        with mapped(label, small, model.allows_threads) as results:
            list(results)
    files.share_errors()
    return [
        dict(image=str(name), labels=str(outputs.label_path(name)))
        for name in files.names
        if name not in files.unreadable
    ]


def gather(function: Callable[[], T], first_only: bool = False) -> list[Any]:
    """Call it in each process, and give all the results or the first error."""
    try:
        result: Any = (
            function() if is_main_process() or not first_only else None
        )
    except BadData as error:
        result = error
    results = all_gather_object(result)
    for failure in (x for x in results if isinstance(x, BadData)):
        raise failure
    return results


class _Work(NamedTuple):
    pixels: int
    tiles: int

    @property
    def is_small(self) -> bool:
        return self.tiles == 1 and self.pixels <= _SMALL_PIXELS


class _Bar(Progress):
    """A progress bar, which in a log file writes a line now and then."""

    def __init__(self, pixels: int, quiet: bool) -> None:
        super().__init__(
            *Progress.get_default_columns(),
            TimeElapsedColumn(),
            console=Console(stderr=True, quiet=quiet),
            speed_estimate_period=600,
        )
        self.add_task('Predicting', total=pixels)
        self._printed = time.monotonic()

    def add(self, pixels: int) -> None:
        self.advance(self.task_ids[0], pixels)
        is_due = time.monotonic() - self._printed > _SECONDS_BETWEEN_LINES
        if is_due and not self.console.is_terminal:
            self.console.print(self.get_renderable())
            self._printed = time.monotonic()


def _label(
    model: Predictor, path: Path, name: Path, outputs: Outputs, is_shared: bool
) -> Iterator[Window]:
    """Label one image, and yield each part that is done.

    If the processes share its tiles, the first one writes them.
    """
    rank, processes = get_dist_info() if is_shared else (0, 1)
    everywhere: Any = gather if is_shared else lambda call: [call()]
    opened: list[Raster] = []
    everywhere(lambda: opened.append(model.open(path)))
    tiles = model.tiles((file := opened[0].file).header)
    writing: Any = nullcontext(lambda piece: None)
    rounds = [
        tiles[start : start + processes][rank : rank + 1]
        for start in range(0, len(tiles), processes)
    ]
    label = partial(_pieces, model, opened[0])
    with outputs.writing(name, file) if rank == 0 else writing as write:
        with mapped(label, rounds, model.allows_threads) as results:
            for _ in rounds:
                for piece in chain(*everywhere(partial(next, results))):
                    write(piece)
                    yield piece.core
        file.release()  # Encoding a PNG of labels needs the memory.


def _pieces(
    model: Predictor, raster: Raster, tiles: list[Tile]
) -> list[Piece]:
    """Of a tile's pixels, keep only those that the overlay shows."""
    overview = Overview(raster.shape, PREVIEW_SIDE)
    return [
        x._replace(pixels=overview.sample(x.core, x.pixels)[..., :3].copy())
        for x in (model.label(raster, tile) for tile in tiles)
    ]


def _plan(
    model: Predictor, files: Inputs, outputs: Outputs
) -> dict[Path, _Work]:
    """Return the work on each image to do, from the headers alone."""
    headers = {}
    for name in files.names:
        with files.noting_errors(name):
            if name not in outputs.done:
                headers[name] = open_image(files.root / name).header
    # An image of the wrong size stops the job before any work.
    work = {
        name: _Work(math.prod(header.shape), len(model.tiles(header)))
        for name, header in headers.items()
    }
    if work:
        largest = max(work, key=work.__getitem__)
        outputs.require_space(largest, headers[largest].shape)
    outputs.start()
    if finished := len(outputs.done):
        print(f'Keeping {finished} that are done already.', file=sys.stderr)
    return work
