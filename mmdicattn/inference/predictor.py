"""The one predictor: it resizes, tiles and slides, around any backend."""

import math
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import numpy as np
import torch
from mmengine.dataset import Compose
from mmengine.registry import DefaultScope
from torch import Tensor

from mmdicattn.io.clouds import points_to_read, read_cloud
from mmdicattn.io.problems import BadData
from mmdicattn.io.raster import Raster
from mmdicattn.io.reader import Header, open_image, too_large
from mmdicattn.io.tiles import (
    MAX_PIXELS,
    MEMORY,
    Context,
    Shape,
    Tile,
    Tiling,
    Window,
    shape_of,
    whole,
)
from mmdicattn.io.transforms import Letterbox, Resize
from mmdicattn.ops.memory import keep_freed_memory

from .configs import CLASSIFICATION, CLOUDS, SEGMENTATION, require_task
from .logits import Logits, slide
from .spec import ModelSpec

# These need neither mmseg nor mmpretrain, which are slow to import.
_OWN_STEPS: dict[str, Any] = {
    'mmdicattn.Resize': Resize,
    'mmdicattn.Letterbox': Letterbox,
}


class Backend(Protocol):
    """A network, in torch or in ONNX Runtime. It normalises its own input."""

    slides_itself: bool  # Whether it must be given the whole image.
    is_reentrant: bool  # Whether two threads may run it at once.
    precision: str

    def logits(self, pixels: np.ndarray, size: Shape) -> Tensor:
        """Pad (H, W, bands) pixels to ``size``, and return (1, K, h, w)."""

    def scores(self, data: Any) -> np.ndarray:
        """Return a classifier's probabilities for an image or a cloud."""

    def bytes_per_pixel(self, bands: int, scale: float) -> float:
        """Estimate the memory that a tile takes."""


class Piece(NamedTuple):
    """The result of one tile."""

    core: Window
    labels: np.ndarray  # A pixel without data has the number of classes.
    pixels: np.ndarray


class Predictor:
    """A trained model, as :func:`mmdicattn.load` returns it.

    An image is a path, a PIL image, or an (H, W, 3) array in **RGB** order.
    For a model of other bands, an array has those. A cloud is a path or an
    (N, 3) array.

    Args:
        spec: What the model expects.
        backend: Its network.
        memory: The MiB that a tile may take. Defaults to 512.
        whole: Whether to resize any image whole, without asking.
    """

    def __init__(
        self,
        spec: ModelSpec,
        backend: Backend,
        memory: int | None = None,
        whole: bool = False,
    ) -> None:
        self.spec, self.backend, self._is_whole = spec, backend, whole
        self.tiling: Tiling | None = None
        self._steps = _build_steps(spec)
        # Whether two threads may each have an image or a tile.
        self.allows_threads = (
            backend.is_reentrant and memory is None and spec.task != CLOUDS
        )
        keep_freed_memory()
        if spec.scale is not None:
            if whole:
                raise ValueError('--whole is not for a model with a scale.')
            bands = spec.bands.channels
            needed = backend.bytes_per_pixel(bands, spec.scale)
            memory = MEMORY if memory is None else memory
            self.tiling = Tiling.plan(
                spec.context, spec.scale, memory, bands, needed
            )
        elif memory is not None:
            raise ValueError('--memory sizes the tiles, and so needs --scale.')

    @property
    def classes(self) -> list[str]:
        """The name of each label."""
        return [*self.spec.classes]

    @property
    def precision(self) -> str:
        """'float32' or 'bfloat16'."""
        return self.backend.precision

    def __call__(self, image: Any) -> Any:
        """Return a segmenter's (H, W) labels, or a classifier's one label.

        A pixel without data gets 255, or 65535 if there are more classes.
        """
        if self.spec.task != SEGMENTATION:
            return int(self.scores(image).argmax())
        raster, numbers = self.open(image), self.label_numbers()
        labels = np.empty(raster.shape, numbers.dtype)
        for tile in self.tiles(raster.file.header):
            labels[tile.core] = numbers[self.label(raster, tile).labels]
        return labels

    def scores(self, image: Any) -> np.ndarray:
        """Return a classifier's probability of each class."""
        require_task(self.spec.task, 'scores', CLASSIFICATION, CLOUDS)
        return self.backend.scores(self.prepare(self.read(image)))

    def label_numbers(self) -> np.ndarray:
        """Return the number of each class, and last that of no class."""
        count = len(self.spec.classes)
        dtype = np.min_scalar_type(count)
        return np.array([*range(count), np.iinfo(dtype).max], dtype)

    def open(self, image: Any) -> Raster:
        return Raster(open_image(image), self.spec.bands)

    def read(self, source: Any) -> np.ndarray:
        """Return all of an image's pixels, or a cloud's points."""
        if self.spec.task != CLOUDS:
            return self.open(source).read().values
        if isinstance(source, np.ndarray):
            return source.astype(np.float32)
        return read_cloud(source, points_to_read(self._steps))

    def prepare(self, data: np.ndarray) -> Any:
        """Apply the model's steps, such as resizing, to what was read."""
        if self.spec.task == CLOUDS:
            return self._steps(dict(points=data))['points']
        data = data[..., ::-1].copy() if self.spec.is_rgb else data
        size = data.shape[:2]
        sample = dict(img=data, img_shape=size, ori_shape=size)
        return self._steps(sample)['img']

    def tiles(self, image: Header) -> list[Tile]:
        """Cut an image into tiles. Without a scale, all of it is one."""
        if self.tiling:
            return self.tiling.tiles(image.shape)
        if math.prod(image.shape) > MAX_PIXELS:
            raise BadData(too_large(image.path, image.shape))
        if not self._is_whole:
            self.spec.check_size(image)
        return [Tile(whole(image.shape), whole(image.shape))]

    def label(self, raster: Raster, tile: Tile) -> Piece:
        pixels, is_missing = raster.read(tile.window)
        blank = len(self.spec.classes)
        dtype = np.min_scalar_type(blank)
        if is_missing is not None and is_missing[tile.inner].all():
            labels = np.full(shape_of(tile.core), blank, dtype)
        else:
            found = self.logits(pixels).cropped(tile.inner).labels()
            labels = found[0].cpu().numpy().astype(dtype)
            if is_missing is not None:
                labels[is_missing[tile.inner]] = blank
        return Piece(tile.core, labels, pixels[tile.inner])

    @torch.no_grad()
    def logits(self, pixels: np.ndarray) -> Logits:
        """Return the logits of what was read, to be enlarged to its size."""
        spec, image = self.spec, np.atleast_3d(self.prepare(pixels))
        shape = image.shape[0], image.shape[1]
        logits = slide(
            lambda x: self.backend.logits(image[x], shape_of(x)),
            spec.padded(shape),
            Context() if self.backend.slides_itself else spec.context,
            spec.align_corners,
        )
        if spec.threshold:  # Below it, the first class wins.
            maps = logits.maps
            limit = maps.new_tensor(spec.threshold).logit().expand_as(maps)
            logits = logits._replace(maps=torch.cat([limit, maps], 1))
        return logits.cropped(whole(shape)).resized(pixels.shape[:2])


def _build_steps(spec: ModelSpec) -> Compose:
    scope = 'mmseg' if spec.task == SEGMENTATION else 'mmpretrain'
    steps = [
        # Ours gives the same pixels, and also takes slivers.
        dict(x, type='mmdicattn.Resize') if x['type'] == 'Resize' else x
        for x in spec.steps
    ]
    if all(x['type'] in _OWN_STEPS for x in steps):
        own = (_OWN_STEPS[x.pop('type')](**x) for x in map(dict, steps))
        return Compose([*own])
    # These register the other transforms that the steps may name.
    import_module(f'mmdicattn.{"seg" if scope == "mmseg" else "cls"}')
    with DefaultScope.overwrite_default_scope(scope):
        return Compose(steps)
