"""Attacks computed from the honest updates alone, whatever the rule."""

from dataclasses import dataclass
from statistics import NormalDist
from typing import Literal

from ..core.fixed import column, constant
from ..geometry.honest import Direction
from .base import Forgery, Informed, Memory
from .scene import Scene


@dataclass(frozen=True)
class ALIE(Informed, name="alie"):
    """A little is enough: μ − zσ.

    Needs: honest updates
    Cost: nd
    Source: Baruch et al., 2019
    ByzFL: `ALittleIsEnough(tau)` is z = −tau
    """

    FREE_ARGUMENTS = ("z",)

    z: float | None = None

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        if self.z is not None:
            return super().forge(scene, memory)
        # The default depends on the real size of the round, whatever the attackers see of it.
        if isinstance(h := scene.attackers, int):
            return self.unchecked(z=_usual_z(scene.n, h)).forge(scene, memory)
        table = constant(tuple(_usual_z(scene.n, each) for each in range(scene.h + 1)), scene.honest.spread)
        return self.unchecked(z=column(table, h)[0]).forge(scene, memory)

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        assert self.z is not None
        return Forgery(scene.honest.mean - self.z * scene.honest.std)


def _usual_z(n: int, h: int) -> float:
    m, supporters = n - h, max(1, n // 2 + 1 - h)
    return NormalDist().inv_cdf((m - supporters) / m) if supporters < m else 0.0


@dataclass(frozen=True)
class IPM(Informed, name="ipm"):
    """Inner product manipulation: −epsilon · μ.

    Needs: honest updates
    Cost: nd
    Source: Xie et al., 2020
    ByzFL: `InnerProductManipulation(tau)` is epsilon = tau
    """

    FREE_ARGUMENTS = ("epsilon",)

    epsilon: float = 0.1

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        return Forgery(-self.epsilon * scene.honest.mean)


@dataclass(frozen=True)
class MinMax(Informed, name="min_max"):
    """The furthest μ + γp that is within the honest diameter of every honest update.

    Needs: honest updates
    Cost: n²d
    Source: Shejwalkar and Houmansadr, 2021
    """

    direction: Direction = "unit"

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        honest, span = scene.honest, scene.honest.span
        direction = honest.direction(self.direction)
        along = (span.lift(direction) @ span.gram)[: honest.m]
        slack = span.distances[: honest.m, : honest.m].max() - span.distances[honest.m, : honest.m]
        # The positive root of γ² − 2γ·along − slack, for each honest update.
        reach = along + (along.square() + slack.clamp(min=0)).sqrt()
        return Forgery(honest.mean + reach.min() * direction)


@dataclass(frozen=True)
class MinSum(Informed, name="min_sum"):
    """The furthest μ + γp whose sum of squared distances is no more than some honest update's.

    Needs: honest updates
    Cost: n²d
    Source: Shejwalkar and Houmansadr, 2021
    """

    direction: Direction = "unit"
    bound: Literal["largest", "smallest"] = "largest"

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        honest = scene.honest
        # A point's sum of squared distances to the honest updates rises with its distance from their mean.
        from_mean = honest.span.distances[honest.m, : honest.m]
        reach = (from_mean.max() if self.bound == "largest" else honest.real_first(from_mean).min()).sqrt()
        return Forgery(honest.mean + reach * honest.direction(self.direction))
