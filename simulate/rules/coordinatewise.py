"""Rules that treat each coordinate on its own."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated, Any

from torch import Tensor

from ..core.arguments import NonNegativeInt, Range
from ..core.fixed import column, constant, least
from ..geometry.updates import Updates
from .base import Aggregate, Context, Rule


class Trimming(Rule):
    """The mean of each coordinate without its outermost values."""

    @abstractmethod
    def trimmed(self, n: int, f: Any) -> int:
        """How many values go from each end. The middle one or two always stay."""

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        n = updates.count
        b = least(
            self.trimmed(n, context.f) if isinstance(n, int) else self._trimmed_of(updates, n, context),
            (n - 1) // 2,
        )
        return Aggregate(updates.window_mean(b, n - b))

    def _trimmed_of(self, updates: Updates, n: Tensor, context: Context) -> Tensor:
        """Looked up in a table of every n and f that a batch of runs may have."""
        sizes, most = range(updates.n + 1), context.most_f + 1
        table = constant(tuple(self.trimmed(size, f) for size in sizes for f in range(most)), n)
        return column(table, n * most + context.f)[0]


@dataclass(frozen=True)
class Median(Trimming, name="median"):
    """The median of each coordinate.

    Cost: nd log² n
    Source: Yin et al., 2018
    ByzFL: `Median` on NumPy; on torch it takes the lower of the middle two
    """

    def trimmed(self, n: int, f: int) -> int:
        return (n - 1) // 2


@dataclass(frozen=True)
class TrimmedMean(Trimming, name="trmean"):
    """The mean of each coordinate without its b largest and b smallest values.

    Needs: n ≥ 2b + 1; b is f unless given, or ⌊fraction · n⌋
    Cost: nd log² n
    Source: Yin et al., 2018
    ByzFL: `TrMean`
    """

    b: NonNegativeInt | None = None
    fraction: Annotated[float, Range(ge=0, lt=0.5)] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.b is not None and self.fraction is not None:
            raise ValueError("trmean takes b or fraction, not both")

    def trimmed(self, n: int, f: int) -> int:
        if self.fraction is not None:
            # Rounded first, because 0.29 * 100 is just under 29.
            return math.floor(round(self.fraction * n, 9))
        return f if self.b is None else self.b

    def fewest_updates(self, f: int) -> int:
        return 1 if self.fraction is not None else 2 * (f if self.b is None else self.b) + 1

    @property
    def robust(self) -> bool:
        return 0 not in (self.b, self.fraction)


@dataclass(frozen=True)
class MeaMed(Rule, name="meamed"):
    """The mean of each coordinate's n − f values nearest its median.

    Cost: nd log² n
    Source: Xie et al., 2018
    ByzFL: `Meamed` on NumPy
    """

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        return Aggregate(updates.near_median_mean(updates.count - context.f))
