"""Servers that draw one of several rules each round."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from ..core.arguments import NonNegativeFloat, Range
from ..core.fixed import Whole, settled
from ..core.streams import Stream
from ..geometry.updates import Updates
from ..geometry.vectors import Vector
from .base import Aggregate, Context, Draw, Rule


def drawn_output(rules: tuple[Rule, ...], drawn: Whole, updates: Updates, context: Context) -> Aggregate:
    """The output of the rule in this place. A batch of runs applies them all, and picks for each run."""
    if not isinstance(drawn := settled(drawn), Tensor):
        return rules[drawn].apply(updates, context.child(drawn))
    outputs = [rule.apply(updates, context.child(place)) for place, rule in enumerate(rules)]
    nobody = updates.ones() < 0

    def picked(parts: list[Tensor]) -> Tensor:
        return torch.stack(parts).index_select(0, drawn[None])[0]

    return Aggregate(
        Vector(updates.span, dense=picked([output.vector.values for output in outputs])),
        picked([nobody if output.admitted is None else output.admitted for output in outputs]),
        picked([nobody[0, 0] | output.is_their_mean for output in outputs]),
    )


def _choice(stream: Stream, chances: tuple[float, ...]) -> int:
    return int(stream.numpy().choice(len(chances), p=chances))


@dataclass(frozen=True)
class Candidates(Rule):
    rules: tuple[Rule, ...]

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.rules:
            raise ValueError(f"{self.name} needs at least one rule, as in {self.name}(krum, median)")

    def children(self) -> tuple[Rule, ...]:
        return self.rules

    def fewest_updates(self, f: int) -> int:
        return max(rule.fewest_updates(f) for rule in self.children())


@dataclass(frozen=True)
class Mix(Candidates, name="mix"):
    """Draw one of the rules each round, with probabilities p; uniformly unless given.

    Needs: what each rule needs
    Cost: the drawn rule's
    Source: the black-box paper
    Deployment: secret randomness
    """

    p: tuple[NonNegativeFloat, ...] | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.p is None:
            return
        if len(self.p) != len(self.rules):
            raise ValueError(f"mix has {len(self.rules)} rules but {len(self.p)} probabilities in p")
        if not math.isclose(sum(self.p), 1, abs_tol=1e-6):
            raise ValueError(f"mix: the probabilities in p must sum to 1, not {sum(self.p):.7g}")

    def _support(self) -> list[tuple[float, Rule]]:
        p = self.p or (1.0,) * len(self.rules)
        return [(share / sum(p), rule) for share, rule in zip(p, self.rules, strict=True) if share]

    def children(self) -> tuple[Rule, ...]:
        return tuple(rule for _, rule in self._support())

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        p, rules = zip(*self._support(), strict=True)
        return drawn_output(rules, context.stream.draw(_choice, updates.span.device, p), updates, context)

    def outcomes(self, updates: Updates, context: Context) -> list[Draw]:
        return [
            (share * chance, output)
            for place, (share, rule) in enumerate(self._support())
            for chance, output in rule.outcomes(updates, context.child(place))
        ]


@dataclass(frozen=True)
class Weighted(Candidates, name="weighted"):
    """Run every rule, and draw one output in proportion to its cosine with the root update.

    Needs: what each rule needs
    Cost: the sum of the rules'
    Source: the black-box paper
    Deployment: root data (`root=`), secret randomness
    """

    SERVER_INPUTS = ("root",)

    threshold: Annotated[float, Range(ge=0, lt=1)] = 0.0

    def outcomes(self, updates: Updates, context: Context) -> list[Draw]:
        root = context.root_vector(updates)
        outputs = [rule.apply(updates, context.child(place)) for place, rule in enumerate(self.rules)]
        cosines = torch.stack([output.vector.dot(root) / output.vector.length() for output in outputs])
        cosines = (cosines / root.length()).nan_to_num(0, 0, 0)
        scores = torch.where(cosines > self.threshold, cosines, 0.0)
        total = scores.sum(0)
        return list(zip(torch.where(total > 0, scores / total, 1 / len(outputs)), outputs, strict=True))

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        chances, outputs = zip(*self.outcomes(updates, context), strict=True)
        drawn = (torch.stack(chances).cumsum(0)[:-1] <= context.stream.number(updates.span.device)).sum(0)
        values = torch.stack([output.vector.values for output in outputs])
        return Aggregate(Vector(updates.span, dense=values.take_along_dim(drawn[None, :, None], 0)[0]))
