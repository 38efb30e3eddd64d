"""Wrappers that average updates with each other before a rule sees them."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.arguments import PositiveInt
from ..geometry.updates import Updates
from .base import Aggregate, Context, Finish, Wrapper


def _through(members: Tensor) -> Finish:
    """For a rule that was given the means of groups; `members` is a batch × groups × n mask."""

    def finish(output: Aggregate) -> Aggregate:
        admitted = None if output.admitted is None else (output.admitted[:, :, None] & members).any(1)
        return Aggregate(output.vector, admitted)

    return finish


@dataclass(frozen=True)
class NNM(Wrapper, name="nnm"):
    """Nearest-neighbour mixing: replace each update by the mean of its n − f nearest, then apply F.

    Needs: n ≥ 2f + 1, and what F needs
    Cost: F + n²d
    Source: Allouah et al., 2023
    ByzFL: `NNM`
    """

    def around(self, updates: Updates, context: Context) -> tuple[Updates, Finish]:
        count = updates.count - context.f
        reach = updates.ranked_distances(count - 1, count)[:, :, None]
        distances = updates.of_present(updates.distances, torch.inf)
        inside, on_edge = distances < reach, distances == reach
        members = inside | on_edge & (on_edge.cumsum(2) + inside.sum(2, keepdim=True) <= count)
        shares = members.double()
        return updates.blend(shares.div_(shares.sum(2, keepdim=True))), _through(members)

    def fewest_updates(self, f: int) -> int:
        return max(2 * f + 1, self.rule.fewest_updates(f))


@dataclass(frozen=True)
class Bucketing(Wrapper, name="bucketing"):
    """Shuffle, average groups of s, then apply F to the group means with the same f.

    Needs: what F needs, of ⌈n/s⌉ updates
    Cost: F + n²d
    Source: Karimireddy et al., 2022
    ByzFL: `Bucketing`, whose default s is 1
    Deployment: secret randomness
    """

    REVISION = 2
    SHUFFLES = True

    s: PositiveInt = 2

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rule.needs_ids:
            raise ValueError(f"bucketing cannot wrap {self.rule}, which must know who sent each update")

    def around(self, updates: Updates, context: Context) -> tuple[Updates, Finish]:
        means, members = updates.in_random_groups(self.s, context.stream)
        return means, _through(members)

    def fewest_updates(self, f: int) -> int:
        return (self.rule.fewest_updates(f) - 1) * self.s + 1

    def excess(self, n: int, f: int) -> str | None:
        return self.rule.excess(-(-n // self.s), f)
