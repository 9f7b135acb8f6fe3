"""Validating and testing on large images, one tile at a time."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from mmcv.transforms import TestTimeAug
from mmengine.registry import DATASETS
from mmengine.runner import Runner, TestLoop, ValLoop
from torch import Tensor
from torch.nn.modules.module import register_module_forward_hook

from mmdicattn.inspection.recording import isolated_eval
from mmdicattn.io.rasters import Raster, stored_shape
from mmdicattn.io.tiles import MEMORY, Tile, Tiling, check_scale
from mmdicattn.io.transforms import LoadImage, LoadMask
from mmdicattn.registry import LOOPS

from .helpers import checkpointed_model


class Tiles:
    """A dataset's images as tiles, whose overlaps count as unlabelled."""

    def __init__(self, dataset: Any, load: LoadImage, tiling: Tiling) -> None:
        self.dataset, self.metainfo = dataset, dataset.metainfo
        self._tiles: list[tuple[int, Tile | None]] = []
        for index in range(len(dataset)):
            path = Path(dataset.get_data_info(index)['img_path'])
            if max(stored_shape(path)) * tiling.scale <= tiling.side:
                self._tiles.append((index, None))
            else:
                shape = Raster(path, load.reading, mapped=True).shape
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
        bands = load.reading.channels
        tiling = Tiling.plan(
            model.test_cfg,
            scale,
            memory,
            bands,
            model_bytes(model, bands, scale),
        )
        # Tiles differ in size, so they cannot be batched.
        tiles = dict(dataset=Tiles(dataset, load, tiling), batch_size=1)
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


@torch.no_grad()
def model_bytes(model: Any, bands: int, scale: float) -> float:
    """Estimate a segmenter's memory for each pixel of a tile, from one crop.

    It counts values, and so gives the same tiles on every device.
    """
    cfg, largest = model.test_cfg, 0
    is_sliding = cfg['mode'] == 'slide'
    if not (size := cfg.get('crop_size' if is_sliding else 'box')):
        raise ValueError(
            "Tiles need model.test_cfg to have mode='slide', or a box."
        )

    def note(_: Any, inputs: tuple[Any, ...], output: Any) -> None:
        nonlocal largest
        tensors = (x for x in (*inputs, output) if isinstance(x, Tensor))
        largest = max(largest, sum(x.numel() for x in tensors))

    crop = next(model.parameters()).new_zeros(1, bands, *size)
    pixels = size[0] * size[1]
    with isolated_eval(model), register_module_forward_hook(note):
        if getattr(model, 'skips_full_logits', False):
            logits = model(crop, mode='tensor').numel()
        else:
            meta = dict(img_shape=size, ori_shape=size)
            # These are then resized to the file's own resolution.
            logits = (
                model.encode_decode(crop, [meta]).numel() / min(scale, 1) ** 2
            )
    # A window's activations do not grow with the tile. Skip connections keep
    # about as many values alive as the widest layer reads and writes.
    return 4 * (3 * logits + (0 if is_sliding else 2 * largest)) / pixels
