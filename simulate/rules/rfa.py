"""The geometric median."""

from dataclasses import dataclass

import torch

from ..core.arguments import MAX_COUNT, PositiveInt
from ..geometry.updates import Updates
from ..kernels import branching
from .base import Aggregate, Context, Rule

MAX_STEPS = 2000


@dataclass(frozen=True)
class RFA(Rule, name="rfa"):
    """The geometric median: the point with the least sum of distances to the updates.

    Cost: n²d, and n² a step
    Source: Pillutla et al., 2022
    ByzFL: `GeometricMedian` with a large `T` and a tiny `nu`; its default is 3 steps from zero
    """

    steps: PositiveInt | None = None

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        # The update with the tightest majority around it gives a robust start and a robust scale.
        tightest, start = updates.of_present(
            updates.ranked_distances(0, updates.count // 2 + 1), torch.inf
        ).min(1)
        steps = min(self.steps or MAX_STEPS, MAX_COUNT)
        shares = branching.geometric_median(updates.gram, start, tightest.sqrt(), steps, updates.ones())
        return Aggregate(updates.combine(shares))
