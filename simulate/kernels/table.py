"""What the kernels take, and their constants."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..core.fixed import shared

# The geometric median's smoothing and stopping step, as shares of a typical distance between updates.
MEDIAN_TOLERANCE = 1e-7
TINY = 1e-300
# Eigenvalues and weights that are closer than this share are tied.
TIE = 1e-9
# Inner products of float32 updates are no surer than this share of their size.
GRAM_ROUNDING = 1e-5
# The classes' directions sum to zero, so their products need this share on the diagonal to be inverted.
CLASS_SLACK = 1e-4


class Table(NamedTuple):
    """A batch of rounds that share their storage.

    Update i of round g is row `places[g, i]` of `rows` stacked on `extra`. The stack is never built.
    """

    rows: Tensor
    extra: Tensor
    places: Tensor


@shared(256)
def in_order(n: int, device: torch.device) -> Tensor:
    """The places of one round whose updates are the first n rows. It is shared, so it must not be changed."""
    return torch.arange(n, device=device)[None]
