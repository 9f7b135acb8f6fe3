"""Validating and testing on large images, one tile at a time."""

from collections.abc import Mapping
from typing import Any

from mmcv.transforms import TestTimeAug
from mmengine.registry import DATASETS
from mmengine.runner import Runner, TestLoop, ValLoop

from mmdicattn.inference.torch_backend import bytes_per_pixel
from mmdicattn.io.reader import open_image
from mmdicattn.io.tiles import MEMORY, Context, Tile, Tiling, check_scale
from mmdicattn.io.transforms import LoadImage, LoadMask
from mmdicattn.registry import LOOPS

from .helpers import checkpointed_model


class Tiles:
    """A dataset's images as tiles, whose overlaps count as unlabelled."""

    def __init__(self, dataset: Any, tiling: Tiling) -> None:
        self.dataset, self.metainfo = dataset, dataset.metainfo
        self._tiles: list[tuple[int, Tile]] = []
        for index in range(len(dataset)):
            shape = open_image(dataset.get_data_info(index)['img_path']).shape
            self._tiles += [(index, x) for x in tiling.tiles(shape)]

    def __len__(self) -> int:
        return len(self._tiles)

    def get_data_info(self, number: int) -> dict[str, Any]:
        index, tile = self._tiles[number]
        return dict(self.dataset.get_data_info(index), tile=tile)

    def __getitem__(self, number: int) -> Any:
        return self.dataset.pipeline(self.get_data_info(number))


class _Tiled:
    def __init__(
        self,
        runner: Runner,
        dataloader: Mapping[str, Any],
        evaluator: Any,
        scale: float = 1,
        memory: int = MEMORY,
        **kwargs: Any,
    ) -> None:
        dataset = DATASETS.build(dataloader['dataset'])
        steps = getattr(getattr(dataset, 'pipeline', None), 'transforms', [])
        load = next(iter(steps), None)
        # Under --tta, LoadMask is inside the last step.
        has_mask = any(isinstance(x, LoadMask | TestTimeAug) for x in steps)
        if not (isinstance(load, LoadImage) and has_mask):
            raise ValueError(
                'Scoring in tiles needs a mmdicattn.SegFolder, whose pipeline '
                'has mmdicattn.LoadImage and mmdicattn.LoadMask. `mmdicattn '
                'new-config --scale` writes such a config.'
            )
        check_scale(scale)
        model: Any = checkpointed_model(runner)
        bands, context = load.options.channels, Context.of(model.test_cfg)
        needed = bytes_per_pixel(model, bands, scale)
        tiling = Tiling.plan(context, scale, memory, bands, needed)
        # Tiles differ in size, so they cannot be batched.
        tiles = dict(dataset=Tiles(dataset, tiling), batch_size=1)
        super().__init__(runner, {**dataloader, **tiles}, evaluator, **kwargs)  # type: ignore[call-arg]


@LOOPS.register_module()
class TiledValLoop(_Tiled, ValLoop):
    """mmengine's ``ValLoop``, over the tiles that ``predict`` would use.

    Args:
        scale: The factor of the pipeline's ``Resize``. Defaults to 1.
        memory: The MiB that a tile may take. Defaults to 512.
    """


@LOOPS.register_module()
class TiledTestLoop(_Tiled, TestLoop):
    """The same for mmengine's ``TestLoop``."""
