"""Limiting a dataset to a few augmentations of each sample."""

import copy
import os
import zlib
from typing import Any

import numpy as np

from mmdicattn.models.isolation import fork_random_states
from mmdicattn.validation import check_counts

from .exact_resume import reseed

_MAX_BYTES = 2**30  # Of the augmented samples that a process keeps.


class ViewsMixin:
    """Gives a dataset the argument ``views``, by default None.

    With it, each sample has that many fixed draws of the pipeline, and a step
    gets one of them. A frozen encoder then meets the same pixels again, and
    need not encode them twice.
    """

    views: int | None = None

    def __init__(
        self, *args: Any, views: int | None = None, **kwargs: Any
    ) -> None:
        if views is not None:
            check_counts(views=views)
        self.views, self._view_bytes = views, 0
        self._views: dict[tuple[int, int], Any] = {}
        super().__init__(*args, **kwargs)

    def prepare_data(self: Any, idx: int) -> Any:
        if self.views is None:
            return super().prepare_data(idx)  # type: ignore[misc]
        key = idx, np.random.randint(self.views)
        if (results := self._views.get(key)) is None:
            if (results := self._draw_view(*key)) is None:
                return None
            arrays = (x for x in results.values() if isinstance(x, np.ndarray))
            size = sum(x.nbytes for x in arrays)
            if self._view_bytes + size <= _MAX_BYTES:
                self._views[key] = results
                self._view_bytes += size
        # The last step packs a sample, which a model then changes in place.
        return self.pipeline.transforms[-1](_copied(results))

    def _draw_view(self: Any, idx: int, view: int) -> Any:
        results = self.get_data_info(idx)
        # By its name, an image keeps its views when others are added.
        name = os.fsencode(os.path.basename(results['img_path']))
        with fork_random_states():
            reseed(zlib.crc32(name), view)
            for step in self.pipeline.transforms[:-1]:
                if (results := step(results)) is None:
                    return None
        return _copied(results)  # A crop would keep its whole image alive.


def _copied(results: dict[str, Any]) -> dict[str, Any]:
    return {
        key: copy.copy(x) if isinstance(x, np.ndarray | list) else x
        for key, x in results.items()
    }
