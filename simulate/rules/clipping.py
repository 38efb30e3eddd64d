"""Rules and wrappers that shorten the updates that are too long."""

from dataclasses import dataclass

from torch import Tensor

from ..core.arguments import Count
from ..geometry.updates import Updates
from ..geometry.vectors import Vector
from .base import Aggregate, Context, Finish, Rule, Wrapper, clip_factors
from .ls import Radius


def _factors(updates: Updates, lengths: Tensor, radius: Radius) -> Tensor:
    return clip_factors(lengths, updates.median(lengths) if radius == "median" else radius)


def _shorten(updates: Updates, factors: Tensor) -> tuple[Updates, Finish]:
    return updates.moved(factors.diag_embed()), lambda output: Aggregate(output.vector, output.admitted)


@dataclass(frozen=True)
class Clip(Wrapper, name="clip"):
    """Shorten each update to at most `radius`, a number or the median length, then apply F.

    Needs: what F needs; with the median radius, n ≥ 2f + 1
    Cost: F + nd
    ByzFL: `Clipping(c)` is radius = c
    """

    ROBUST = True

    radius: Radius = "median"

    def around(self, updates: Updates, context: Context) -> tuple[Updates, Finish]:
        return _shorten(updates, _factors(updates, updates.lengths, self.radius))

    def fewest_updates(self, f: int) -> int:
        return max(2 * f + 1 if self.radius == "median" else 1, self.rule.fewest_updates(f))


@dataclass(frozen=True)
class ARC(Wrapper, name="arc"):
    """Adaptive robust clipping: shorten the ⌊2f(n − f)/n⌋ longest updates to the next length, then apply F.

    Needs: n ≥ 2f + 1, and what F needs
    Cost: F + nd
    Source: Allouah et al., arXiv 2405.14432
    ByzFL: `ARC`
    """

    ROBUST = True

    def around(self, updates: Updates, context: Context) -> tuple[Updates, Finish]:
        n, f = updates.count, context.f
        radius = updates.ranked(updates.lengths, n - 1 - 2 * f * (n - f) // n)
        return _shorten(updates, clip_factors(updates.lengths, radius))

    def fewest_updates(self, f: int) -> int:
        return max(2 * f + 1, self.rule.fewest_updates(f))


@dataclass(frozen=True)
class CenteredClipping(Rule, name="centered_clipping"):
    """From z, the last aggregate or at first zero, `steps` times add the mean of xᵢ − z clipped to `radius`.

    Needs: n ≥ 1; with the median radius, n ≥ 2f + 1
    Cost: nd a step
    Source: Karimireddy et al., 2021
    ByzFL: `CenteredClipping(L, tau)` is steps = L and radius = tau, by default 100
    Deployment: one `Server` for all rounds
    """

    radius: Radius = "median"
    steps: Count = 1

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        span, previous = updates.span, context.previous
        centre = Vector(span, 0 * span.identity[:1]) if previous is None else span.vector(previous)
        for step in range(self.steps):
            distances = updates.lengths if previous is None and not step else updates.distances_to(centre)
            shares = updates.of_present(_factors(updates, distances, self.radius)) / updates.count
            centre = centre.scaled(1 - shares.sum(1, keepdim=True)) + updates.combine(shares)
        return Aggregate(centre)

    def fewest_updates(self, f: int) -> int:
        return 2 * f + 1 if self.radius == "median" else 1
