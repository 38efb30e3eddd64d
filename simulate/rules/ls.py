"""F∘LS: take back the clients that a rule shut out, with a weight that falls with their distance."""

from dataclasses import dataclass
from typing import Annotated, Literal

from ..core.arguments import PositiveFloat, Range
from ..core.fixed import may_hold
from ..geometry.updates import Updates
from .base import Aggregate, Context, Finish, Rule, Wrapper, clip_factors

Share = Annotated[float, Range(ge=0, le=1)]
Radius = PositiveFloat | Literal["median"]


def _include(updates: Updates, reference: Aggregate, options: "LS | LSRoot") -> Aggregate:
    distances = updates.distances_to(reference.vector)
    radius = updates.median(distances) if options.radius == "median" else options.radius
    shares = updates.of_present(options.alpha_b * clip_factors(distances, radius))
    trust = options.alpha_t
    if may_hold(reference.is_their_mean) and reference.admitted is not None:
        trusted = reference.admitted & reference.is_their_mean
        shares = shares.masked_fill(trusted, 0)
        trust = trust * trusted.sum(1, keepdim=True, dtype=shares.dtype).clamp(min=1)
    total = trust + shares.sum(1, keepdim=True)
    vector = reference.vector.scaled(trust / total) + updates.combine(shares / total)
    return Aggregate(vector, reference.admitted)


def _fewest_for_radius(options: "LS | LSRoot", f: int) -> int:
    return 2 * f + 1 if options.radius == "median" and options.alpha_b > 0 else 1


def _states_radius(options: "LS | LSRoot", argument: str) -> bool:
    """A reader of the paper would take a name with no radius for its radius of 1."""
    return argument == "radius" and options.alpha_b > 0


@dataclass(frozen=True)
class LS(Wrapper, name="ls"):
    """F∘LS: what F trusts weighs alpha_t, any other client alpha_b · min(1, radius / distance from F).

    Needs: what F needs; with the median radius, n ≥ 2f + 1
    Cost: F + nd
    Source: the LS paper
    """

    REVISION = 2

    alpha_t: PositiveFloat = 1.0
    alpha_b: Share = 1.0
    radius: Radius = "median"

    def around(self, updates: Updates, context: Context) -> tuple[Updates, Finish]:
        return updates, lambda output: _include(updates, output, self)

    def fewest_updates(self, f: int) -> int:
        return max(_fewest_for_radius(self, f), self.rule.fewest_updates(f))

    def always_names(self, argument: str) -> bool:
        return _states_radius(self, argument)


@dataclass(frozen=True)
class LSRoot(Rule, name="ls_root"):
    """F∘LS around the server's own update from root data.

    Needs: n ≥ 1; with the median radius, n ≥ 2f + 1
    Cost: nd
    Source: the LS paper
    Deployment: root data (`root=`)
    """

    REVISION = 2
    SERVER_INPUTS = ("root",)

    alpha_t: PositiveFloat = 1.0
    alpha_b: Share = 1.0
    radius: Radius = "median"

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        return _include(updates, Aggregate(context.root_vector(updates)), self)

    def fewest_updates(self, f: int) -> int:
        return _fewest_for_radius(self, f)

    def always_names(self, argument: str) -> bool:
        return _states_radius(self, argument)
