"""What the kernels take, and their constants."""

from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

# The geometric median's smoothing and stopping step, as shares of a typical distance between updates.
MEDIAN_TOLERANCE = 1e-7
TINY = 1e-300


class Table(NamedTuple):
    """A batch of rounds that share their storage.

    Update i of round g is row `places[g, i]` of `rows` stacked on `extra`. The stack is never built.
    """

    rows: Tensor
    extra: Tensor
    places: Tensor


@lru_cache(maxsize=256)
def in_order(n: int, device: torch.device) -> Tensor:
    """The places of one round whose updates are the first n rows. It is shared, so it must not be changed."""
    return torch.arange(n, device=device)[None]
