"""A softmax on a CPU, without first looking for the largest logit.

That saves two passes. The exponentials' sums show afterwards whether it was
safe, and a CPU reads them for free.
"""

import math

import torch
from torch import Tensor

LOG2_E = math.log2(math.e)  # In float32, exp2 takes a quarter of exp's time.
DTYPES = torch.float32, torch.bfloat16  # They have the same range.
# Sums within this factor of 1 leave that range room on both sides.
_SAFE_SUM = 2.0**90


def is_in_range(sums: Tensor) -> bool:
    return torch.equal(sums, sums.clamp(1 / _SAFE_SUM, _SAFE_SUM))
