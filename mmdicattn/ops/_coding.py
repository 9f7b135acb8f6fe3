"""A solved coder with its layer's settings."""

from typing import NamedTuple

from torch import Tensor

from ._coders import Coder, encode
from ._local import Local, add_neighbours
from ._runs import in_runs


class Coding(NamedTuple):
    """The way from tokens to codes."""

    coder: Coder
    l1: float
    steps: int
    local: Local | None

    def each_token(self, x: Tensor) -> Tensor:
        return encode(x, self.coder, self.l1, self.steps)

    def whole_image(self, x: Tensor) -> Tensor:
        codes = in_runs(self.each_token, x, self.coder.projection.shape[1])
        if self.local is None:
            return codes
        return add_neighbours(codes, self.local)
