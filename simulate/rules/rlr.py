"""The robust learning rate: a coordinate on which too few clients agree moves the other way."""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor

from ..core.arguments import Count
from ..core.fixed import least
from ..geometry.updates import Updates
from ..geometry.vectors import Vector
from .base import Aggregate, Context, Rule


@dataclass(frozen=True)
class RLR(Rule, name="rlr"):
    """The `average`, negated in each coordinate where the signs sum to less than `threshold`, or than f + 1.

    Needs: n ≥ threshold; with the median, n ≥ 2f + 1
    Cost: nd
    Source: Ozdayi et al., 2021
    """

    threshold: Count | None = None
    average: Literal["mean", "median"] = "mean"

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        n = updates.count
        if self.average == "mean":
            centre = updates.average(updates.sizes)
        else:
            centre = updates.window_mean((n - 1) // 2, n // 2 + 1)
        # Dropped updates can leave fewer than the threshold, and then all that are left must agree.
        agreed = sign_sums(updates, *updates.stored_rows()).abs() >= least(self.threshold or context.f + 1, n)
        values = torch.where(agreed, centre.values, -centre.values)
        return Aggregate(Vector(updates.span, dense=values, credit=centre.attributed_weights))

    def fewest_updates(self, f: int) -> int:
        return max(self.threshold or f + 1, 2 * f + 1 if self.average == "median" else 1)

    @property
    def robust(self) -> bool:
        return self.average == "median"


def sign_sums(updates: Updates, rows: Tensor, places: Tensor) -> Tensor:
    """batch × d: for each round and coordinate, the sum of the updates' signs."""
    return (
        rows.new_zeros(len(places), len(rows)).scatter_add(1, places, updates.ones().to(rows.dtype))
        @ rows.sign()
    )
