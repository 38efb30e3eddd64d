"""Rules that average the n − f updates that lie closest together."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.arguments import NonNegativeInt
from ..core.fixed import Whole, when
from ..geometry.updates import Updates
from ..kernels import branching
from .base import Context, Rule, Selector

MAX_SUBSETS = 1_000_000
_SEARCH = "its search among subsets has no fixed length"
UNKNOWN_PIVOT = (
    "monna trusts the client with the id %s, but none with that id has sent an update, so the most central "
    "update stands in. Give a trusted client's id, as in monna(pivot=7)."
)


def _around_the_most_central(updates: Updates, count: Whole) -> Tensor:
    return _around(
        updates, updates.of_present(updates.ranked_distances(0, count), torch.inf).argmin(1), count
    )


def _around(updates: Updates, centre: Tensor, count: Whole) -> Tensor:
    return updates.lowest(updates.distances.take_along_dim(centre[:, None, None], 1)[:, 0], count)


@dataclass(frozen=True)
class MDA(Selector, name="mda"):
    """Minimum-diameter averaging: the mean of the n − f updates whose furthest pair is closest.

    Cost: n²d, and a search that is exponential in f at worst
    Source: El Mhamdi et al., 2020
    ByzFL: `MDA`
    """

    RUN_BY_RUN = _SEARCH

    def select(self, updates: Updates, context: Context) -> Tensor:
        return branching.least_diameter(updates.distances, context.most_f)


@dataclass(frozen=True)
class SMEA(Selector, name="smea"):
    """The mean of the n − f updates whose covariance has the least top eigenvalue.

    Needs: n ≥ 2f + 1, and C(n, f) ≤ 10⁶
    Cost: n²d + f · C(n, f)
    Source: Allouah et al., 2023
    ByzFL: `SMEA` estimates each eigenvalue by one random power step, so it agrees only for d = 1
    """

    RUN_BY_RUN = _SEARCH

    def select(self, updates: Updates, context: Context) -> Tensor:
        guess = _around_the_most_central(updates, updates.count - context.f)
        return branching.least_eigenvalue(updates.gram, context.most_f, guess)

    def excess(self, n: int, f: int) -> str | None:
        return f"compare over {MAX_SUBSETS:,} subsets" if math.comb(n, f) > MAX_SUBSETS else None


@dataclass(frozen=True)
class MoNNA(Selector, name="monna"):
    """The mean of the n − f updates nearest that of the trusted client `pivot`.

    Cost: n²d
    Source: Farhadkhani et al., 2023
    ByzFL: `MoNNA(idx)` is pivot = idx
    Deployment: a trusted client, and stable client ids
    """

    SERVER_INPUTS = ("ids",)

    pivot: NonNegativeInt = 0

    def select(self, updates: Updates, context: Context) -> Tensor:
        pivot = self.pivot if context.id_of is None else context.id_of(self.pivot)
        count, is_pivot = updates.count - context.f, updates.of_present(updates.clients == pivot)
        return when(
            is_pivot.any(),
            lambda: _around(updates, is_pivot.byte().argmax().expand(updates.batch), count),
            lambda: _around_the_most_central(updates, count),
        )


def pivots(rule: Rule) -> set[int]:
    return {part.pivot for part in rule.parts() if isinstance(part, MoNNA)}


def check_pivots(rule: Rule, places: int) -> None:
    """For a pivot that is a place among the clients that can be trusted, and not an id."""
    if (pivot := max(pivots(rule), default=-1)) >= places:
        raise ValueError(f"monna has no client {pivot} to trust. Choose a pivot from 0 to {places - 1}.")
