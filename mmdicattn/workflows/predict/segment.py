"""Segmenting images tile by tile, in one process or in several."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
from mmengine.dist import all_gather_object, get_dist_info, is_main_process
from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn

from mmdicattn.io.problems import BadData, abbreviate
from mmdicattn.io.rasters import Raster, stored_shape, too_large
from mmdicattn.io.tiff import INSTALL, Tiff
from mmdicattn.io.tiles import (
    MAX_PIXELS,
    Overview,
    Shape,
    Tile,
    Tiling,
    shape_of,
    whole,
)
from mmdicattn.runtime.inputs import Images
from mmdicattn.runtime.predictor import Model
from mmdicattn.runtime.scale import resize_factor

from .outputs import PREVIEW_SIDE, Outputs, Piece

T = TypeVar('T')
# Warn of an image that is shrunk this many times more than in training.
_MAX_SHRINK = 3
_SECONDS_BETWEEN_LINES = 60


def segment(
    model: Model, tiling: Tiling | None, files: Images, outputs: Outputs
) -> list[dict[str, Any]]:
    """Write what is not yet done, and return a row for each readable image."""
    rank, processes = get_dist_info()
    plan = partial(_plan, model, tiling, files, outputs)
    work: dict[Path, _Work] = gather(plan, first_only=True)[0]
    # All share the tiles of a file that would keep one process far too long.
    limit = sum(x.pixels for x in work.values()) / processes / 2
    shared = [
        name
        for name, (pixels, tiles) in work.items()
        if pixels > limit and tiles >= min(processes, len(work) + 1)
    ]
    own = [name for name in work if name not in shared][rank::processes]

    total, done = sum(work[name].pixels for name in [*shared, *own]), 0
    with _Bar(total, quiet=rank > 0) as bar:
        job = _Job(model, tiling, files, outputs, bar.add)
        for name in *shared, *own:
            with files.noting_errors(name):
                job.run(name, is_shared=name in shared)
            bar.update(
                bar.task_ids[0], completed=(done := done + work[name].pixels)
            )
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


class _Job:
    def __init__(
        self,
        model: Model,
        tiling: Tiling | None,
        files: Images,
        outputs: Outputs,
        advance: Callable[[int], None],
    ) -> None:
        self._model, self._tiling, self._files = model, tiling, files
        self._outputs, self._advance = outputs, advance

    def run(self, name: Path, is_shared: bool) -> None:
        """Label one image. If it is shared, the first process writes it."""
        pieces = self._pieces(name, is_shared)
        shape, orientation = next(pieces)
        if is_shared and not is_main_process():
            writing: Any = nullcontext(lambda piece: None)
        else:
            writing = self._outputs.writing(name, shape, orientation)
        with writing as write:
            for piece in pieces:
                write(piece)
                self._advance(math.prod(shape_of(piece.core)))

    def _pieces(self, name: Path, is_shared: bool) -> Iterator[Any]:
        """Yield the shape and the orientation, and then each tile's piece.

        The decoded image is freed with this generator, before the labels of
        a PNG are encoded.
        """
        rank, processes = get_dist_info() if is_shared else (0, 1)
        everywhere: Any = gather if is_shared else lambda call: [call()]
        rasters = []
        path, reading = self._files.root / name, self._files.reading
        everywhere(lambda: rasters.append(Raster(path, reading)))
        (raster,) = rasters
        yield raster.shape, raster.orientation

        tiles = [Tile(whole(raster.shape), whole(raster.shape))]
        if self._tiling:
            tiles = self._tiling.tiles(raster.shape)
        for start in range(0, len(tiles), processes):
            tile = tiles[start + rank] if start + rank < len(tiles) else None
            found = everywhere(partial(self._piece, raster, tile))
            yield from filter(None, found)

    def _piece(self, raster: Raster, tile: Tile | None) -> Piece | None:
        if tile is None:
            return None
        image, is_missing = raster.read(tile.window)
        blank = self._model.num_classes
        dtype = np.min_scalar_type(blank)
        if is_missing is not None and is_missing[tile.inner].all():
            labels = np.full(shape_of(tile.core), blank, dtype)
        else:
            labels = self._model.labels(image).astype(dtype, copy=False)
            if is_missing is not None:
                labels[is_missing] = blank
            labels = labels[tile.inner]
        overview = Overview(raster.shape, PREVIEW_SIDE)
        preview = overview.sample(tile.core, image[tile.inner])[..., :3]
        return Piece(tile.core, labels, preview.copy())


def _plan(
    model: Model, tiling: Tiling | None, files: Images, outputs: Outputs
) -> dict[Path, _Work]:
    """Return the work on each image to do, from the headers alone."""
    shapes: dict[Path, Shape] = {}
    work = {}
    for name in files.names:
        with files.noting_errors(name):
            path = files.root / name
            shape = stored_shape(path)
            if not tiling and math.prod(shape) > MAX_PIXELS:
                raise BadData(too_large(path, shape))
            if name not in outputs.done:
                tiles = len(tiling.tiles(shape)) if tiling else 1
                shapes[name], work[name] = (
                    shape,
                    _Work(math.prod(shape), tiles),
                )
    if shapes:
        largest = max(shapes, key=lambda name: math.prod(shapes[name]))
        outputs.require_space(largest, shapes[largest])
    outputs.start()
    if finished := len(outputs.done):
        print(f'Keeping {finished} that are done already.', file=sys.stderr)
    for warning in _warnings(model, files.root, shapes):
        print(f'WARNING: {warning}', file=sys.stderr)
    return work


def _warnings(
    model: Model, root: Path, shapes: dict[Path, Shape]
) -> Iterator[str]:
    # Without a record, assume that training halved the images at most.
    trained = model.metainfo.get('image_size')
    usual = resize_factor(model.steps, trained) if trained else 0.5
    factors = {x: resize_factor(model.steps, shapes[x]) for x in shapes}
    if shrunk := [
        x for x in shapes if factors[x] * _MAX_SHRINK < min(usual, 1)
    ]:
        yield (
            f'The config shrinks {abbreviate(shrunk, 3)} by up to '
            f'{1 / min(factors.values()):.0f} times, which loses small '
            'things. If they have as many pixels as in the training images, '
            f'pass --scale {usual if trained else 1:.3g} to work in tiles.'
        )
    tiffs = (Tiff.open(root / name) for name in shapes)
    if any(x and x.has_geo_tags and not x.dataset for x in tiffs):
        yield f'The labels of a GeoTIFF will lack its place. {INSTALL}'
