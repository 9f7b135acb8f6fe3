"""Tiles cover an image once, and stay within their budget."""

import numpy as np
import pytest

from mmdicattn.inference.logits import window_starts
from mmdicattn.io.tiles import Context, Overview, Tiling, chunks, shape_of


def random_case(seed):
    rng = np.random.default_rng(seed)
    crop = rng.integers(8, 200, 2).tolist()
    stride = [int(rng.integers(side // 3, side + 1)) for side in crop]
    return rng, Context(crop, stride), tuple(rng.integers(1, 1500, 2).tolist())


@pytest.mark.parametrize('seed', range(60))
def test_the_cores_cover_every_pixel_once(seed):
    rng, context, shape = random_case(seed)
    context = context if seed % 2 else Context(box=context.window)
    scale = rng.choice([0.13, 0.5, 1, 1.7, 16])
    numbers = np.arange(np.prod(shape)).reshape(shape)
    covered = np.zeros(shape, int)
    for tile in Tiling.plan(context, scale, 40, 3, 50).tiles(shape):
        covered[tile.core] += 1
        inner = numbers[tile.window][tile.inner]
        assert inner.size and np.array_equal(inner, numbers[tile.core])
    assert (covered == 1).all()


@pytest.mark.parametrize('seed', range(60))
def test_a_core_lies_under_the_same_windows_as_in_the_whole_image(seed):
    _, context, shape = random_case(seed)
    crop, stride = context.window[0], context.stride[0]

    def covering(seen, core):
        size = seen.stop - seen.start
        starts = window_starts(size, min(crop, size), stride)
        starts = [seen.start + x for x in starts]
        return [x for x in starts if core.start - crop < x < core.stop]

    for window, core in Tiling.plan(context, 1, 4, 3, 50).tiles(shape):
        expected = covering(slice(0, shape[0]), core[0])
        assert covering(window[0], core[0]) == expected


@pytest.mark.parametrize('scale', [0.25, 1, 2])
def test_tiles_follow_the_budget_and_not_the_image(scale):
    def largest(memory, side):
        tiling = Tiling.plan(Context(box=(128, 128)), scale, memory, 3, 99)
        return max(
            np.prod(shape_of(x.window)) for x in tiling.tiles((side, side))
        )

    assert largest(512, 50_000) == pytest.approx(largest(512, 90_000), rel=0.1)
    assert 3.5 < largest(2048, 50_000) / largest(512, 50_000) < 4.5
    assert largest(512, 50_000) * scale**2 * 99 < 512 * 2**20


def test_a_scale_at_which_one_tile_is_too_large_is_refused():
    tiling = Tiling.plan(Context(box=(256, 256)), 0.01, 512, 3, 99)
    assert len(tiling.tiles((9000, 9000))) == 1
    with pytest.raises(
        ValueError, match='At scale 0.01, one tile of a 90000x'
    ):
        tiling.tiles((90_000, 90_000))


def test_an_overview_of_chunks_is_that_of_the_whole():
    image = np.random.default_rng(0).integers(255, size=(701, 555, 3))
    for square in True, False:
        overview, windows = (
            Overview((701, 555), 100),
            chunks((701, 555), 300, square),
        )
        assert len(windows) > 4
        for window in windows:
            overview.add(window, image[window])
        assert np.array_equal(overview.pixels, image[::8, ::8])
