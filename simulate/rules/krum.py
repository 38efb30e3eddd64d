"""Krum and the rules built on its score."""

from dataclasses import dataclass

from torch import Tensor

from ..core.arguments import PositiveInt
from ..core.fixed import Whole, greatest, least
from ..geometry.updates import Updates
from ..kernels import branching
from .base import Aggregate, Context, Rule, Selector


def _scores(updates: Updates, f: Whole, neighbours: int | None) -> Tensor:
    count = least(greatest(neighbours or updates.count - f - 2, 1), updates.count - 1)
    # Rank 0 is the update itself, at distance 0.
    return updates.ranked_distances(0, count + 1)


@dataclass(frozen=True)
class Krum(Selector, name="krum"):
    """The update with the least sum of squared distances to its n − f − 2 nearest others.

    Cost: n²d
    Source: Blanchard et al., 2017
    ByzFL: `Krum` with `neighbours` set to n − f − 1
    """

    neighbours: PositiveInt | None = None

    def select(self, updates: Updates, context: Context) -> Tensor:
        return updates.lowest(_scores(updates, context.f, self.neighbours), 1)

    def fewest_updates(self, f: int) -> int:
        return max(2 * f + 3, (self.neighbours or 0) + 1)


@dataclass(frozen=True)
class MultiKrum(Selector, name="multi_krum"):
    """The mean of the m updates with the best Krum scores; m is n − f unless given.

    Cost: n²d
    Source: Blanchard et al., 2017
    ByzFL: `MultiKrum` with `neighbours` set to n − f − 1
    """

    m: PositiveInt | None = None
    neighbours: PositiveInt | None = None

    def select(self, updates: Updates, context: Context) -> Tensor:
        return updates.lowest(
            _scores(updates, context.f, self.neighbours), self.m or updates.count - context.f
        )

    def fewest_updates(self, f: int) -> int:
        return max(Krum(self.neighbours).fewest_updates(f), self.m or 0)


@dataclass(frozen=True)
class Bulyan(Rule, name="bulyan"):
    """Pool n − 2f Krum winners, then per coordinate average the n − 4f values nearest their median.

    Cost: n²d + n³
    Source: El Mhamdi et al., 2018
    """

    SELECTS = True

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        size = updates.count - 2 * context.f
        pool = branching.krum_pool(updates.distances, context.f, size, updates.ones())
        return Aggregate(updates.subset(pool, size).near_median_mean(size - 2 * context.f), pool)

    def fewest_updates(self, f: int) -> int:
        return 4 * f + 3
