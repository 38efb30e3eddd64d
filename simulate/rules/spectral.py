"""Rules that distrust the updates that lie far along the top direction of variance."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.arguments import Count, PositiveInt
from ..geometry.updates import Updates
from ..kernels import branching
from .base import Aggregate, Context, Rule, Selector
from .sampling import on_random_coordinates


@dataclass(frozen=True)
class CAF(Rule, name="caf"):
    """Shrink weights by squared projection on the top eigenvector; return the mean of least top eigenvalue.

    Cost: n²d + fn³
    Source: Allouah et al., 2025
    ByzFL: `CAF` differs: it takes one random power step, and keeps zero weights in the maximum
    """

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        shares = branching.filtered_shares(updates.gram, context.f, context.most_f, updates.ones())
        return Aggregate(updates.combine(shares))


@dataclass(frozen=True)
class DnC(Selector, name="dnc"):
    """In each pass, on sampled coordinates, drop the f updates furthest along the top singular vector.

    Cost: n² · coordinates a pass, and nd
    Source: Shejwalkar and Houmansadr, 2021
    Deployment: secret randomness
    """

    # One attacker can draw the singular vector to itself, and so hide the others.
    ROBUST = False
    SHUFFLES = True

    coordinates: PositiveInt = 10_000
    passes: Count = 1

    def select(self, updates: Updates, context: Context) -> Tensor:
        samples = (
            on_random_coordinates(updates, self.coordinates, context.stream.child(number))
            for number in range(self.passes)
        )
        kept = [
            updates.lowest(
                branching.squared_projections(sample.gram, updates.ones()), updates.count - context.f
            )
            for sample in samples
        ]
        # The intersection of the passes or, if that is empty, the updates that most of them kept.
        votes = torch.stack(kept).sum(0)
        return votes == votes.amax(1, keepdim=True)
