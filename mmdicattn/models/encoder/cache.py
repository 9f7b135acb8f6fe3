"""A frozen encoder's features, computed once for each distinct input."""

import hashlib
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor

from mmdicattn.layers.cache import WeightCache
from mmdicattn.ops.modes import compute_dtype

Maps = Sequence[Tensor]
CACHE_MIB = 2048


class FeatureCache:
    """Keeps features in memory, by a hash of the weights and of the pixels.

    Once it is full it stays as it is. A training visits its inputs in random
    order, so evicting one would not make a hit any likelier.
    """

    def __init__(self, mib: float) -> None:
        self.mib, self.nbytes = mib, 0
        self._features: dict[Any, Maps] = {}
        self._digest = WeightCache()

    def __len__(self) -> int:
        return len(self._features)

    def get(
        self,
        encode: Callable[[Tensor], Maps],
        weights: Sequence[Tensor],
        settings: Hashable,
        images: Tensor,
    ) -> list[Tensor]:
        """Return ``encode(images)``.

        Each image is encoded alone, so that its features depend neither on
        its batch nor on what is cached, and a resumed run stays exact.
        """
        dtype = compute_dtype(weights[0])
        model = self._digest.get(lambda *x: _digest(x), weights, ())
        found = []
        for image, pixels in zip(images, images.cpu(), strict=True):
            key = model, settings, dtype, image.shape, _digest([pixels])
            if (maps := self._features.get(key)) is None:
                maps = [x.to(dtype) for x in encode(image[None])]
                size = sum(x.nbytes for x in maps)
                if self.nbytes + size <= self.mib * 2**20:
                    self._features[key] = [x.cpu() for x in maps]
                    self.nbytes += size
            found.append([x.to(image.device) for x in maps])
        return [torch.cat(parts) for parts in zip(*found, strict=True)]

    def __reduce__(self) -> tuple[Any, ...]:
        """Copies and pickles start empty."""
        return type(self), (self.mib,)


def _digest(tensors: Iterable[Tensor]) -> bytes:
    digest = hashlib.sha256()
    for x in tensors:
        digest.update(
            x.detach().cpu().flatten().view(torch.uint8).numpy().data
        )
    return digest.digest()
