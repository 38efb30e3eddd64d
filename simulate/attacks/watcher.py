"""An attacker who works out the server's secret from the models that it broadcasts."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..core.fixed import either
from ..rules import Rule
from ..rules.hedge import Lottery
from ..rules.mixes import Mix
from .base import Attack, Forgery, Memory
from .lookahead import Lookahead
from .scene import Scene
from .she import She

# Suspects whose outputs are this close to equally near cannot be told apart, and share the round.
_TIE = 1e-3


@dataclass(frozen=True)
class Watcher(Attack, name="watcher"):
    """`she` against the mix of F₁, F₂, … that it has seen the server draw so far.

    Two broadcast models differ by the last aggregate, and the suspect that would have come nearest to it
    counts as drawn. The counts start at 1/K for each of the K suspects.

    Needs: honest updates, the rules that the server may use
    Cost: `she` against all the suspects
    Source: ours; it is fictitious play
    """

    rules: tuple[Rule, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rules:
            raise ValueError(
                f"{self.name} needs at least one rule to suspect, as in {self.name}(krum, median)"
            )

    def target(self) -> Rule:
        return Mix(self.rules)

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        counts = self._counts(scene, memory)
        forgery = self._against(Lottery(self.rules, counts / counts.sum()), scene, memory)
        updates, context = forgery.received(scene), scene.context("attacker")
        outputs = [rule.apply(updates, context.child(place)) for place, rule in enumerate(self.rules)]
        expected = torch.cat([output.vector.values for output in outputs])
        number = counts.new_zeros((), dtype=torch.int64) + scene.number
        return replace(
            forgery, memory=forgery.memory | {"counts": counts, "expected": expected, "round": number}
        )

    def _against(self, believed: Rule, scene: Scene, memory: Memory) -> Forgery:
        return She(believed).forge(scene, {})

    def _counts(self, scene: Scene, memory: Memory) -> Tensor:
        first = scene.honest.spread.new_full((len(self.rules),), 1 / len(self.rules))
        if not memory:
            return first
        if scene.round.previous is None:
            return memory["counts"]
        gaps = torch.linalg.vector_norm(memory["expected"] - scene.round.previous, dim=1, dtype=torch.float64)
        gaps = gaps.nan_to_num(torch.inf)
        rounding = 1e-5 * torch.linalg.vector_norm(scene.round.previous, dtype=torch.float64).nan_to_num(0)
        nearest = (gaps <= (1 + _TIE) * gaps.min() + rounding).double()
        # After a round that it sat out, the last aggregate says nothing about its own forecasts.
        watched = memory["round"] + 1 == scene.number
        return either(memory["counts"].any(), memory["counts"] + watched * nearest / nearest.sum(), first)


@dataclass(frozen=True)
class PlanningWatcher(Watcher, name="watcher_lookahead"):
    """`lookahead` against the mix of F₁, F₂, … that it has seen the server draw so far, as `watcher` does.

    Needs: honest updates, the rules that the server may use, the model, own data
    Cost: `lookahead` against all the suspects
    Source: ours
    """

    PLANS_AHEAD = True

    def _against(self, believed: Rule, scene: Scene, memory: Memory) -> Forgery:
        scene.model_for(self)
        return Lookahead(believed).forge(scene, memory)

    @property
    def needs_model(self) -> bool:
        return True
