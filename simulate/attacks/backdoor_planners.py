"""The planning attacks with the backdoor as their objective, which makes them tuned to the defence."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.arguments import PositiveFloat
from .backdoor import Planter
from .base import Forgery, Memory, expected_output, length_of, own_rows
from .lookahead import Planner
from .push import lasting_errors, push, worth
from .scene import Scene
from .steady import Creep
from .tilt import Tilt
from .view import BackdoorView, Poison

_TINY = 1e-4


@dataclass(frozen=True)
class BackdoorPlanner(Planter, Planner):
    """Aims along the steady bias that best teaches the model the backdoor, and keeps it accurate."""

    def plant(self, scene: Scene, view: BackdoorView, memory: Memory) -> Forgery:
        return Planner.forge(self, scene.planning_on(view.ahead), memory)


@dataclass(frozen=True)
class BackdoorLookahead(BackdoorPlanner, name="backdoor_lookahead"):
    """The steady bias that best plants the backdoor `horizon` rounds on, pushed as far as F lets it through.

    Needs: honest updates, F, the model, own data, and `[backdoor]`
    Cost: `lookahead`'s, and h clients' training
    Source: ours, a variant of Anticipate (Wen et al., 2022)
    """

    REVISION = 2

    reach: PositiveFloat = 2.0

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        view, mean = scene.round.backdoor, scene.honest.mean_values
        assert view is not None
        aim, plan = self.aim(scene, memory)
        poisoned, kept = view.updates(Poison(), memory)
        # A rule with no limit would let the attackers wreck the model. So they want a bias of `reach` times
        # the difference that poison makes to their own updates, which shrinks as the backdoor takes hold.
        wanted = self.reach * float(length_of((poisoned - own_rows(scene)).mean(0)))
        if not 0 < wanted < torch.inf:
            return Forgery(rows=own_rows(scene), memory=plan)
        others = [poisoned, self._by_coordinate(scene, mean + wanted * aim)]
        tried = [
            push(self.rule, scene, aim, wanted),
            *zip(others, lasting_errors(self.rule, scene, others), strict=True),
        ]
        rows, error = max(tried, key=lambda each: float(worth(each[1], aim, wanted)))
        return Forgery(rows=rows, memory=self.with_error(plan, error) | kept)

    def _by_coordinate(self, scene: Scene, goal: Tensor) -> Tensor:
        """In each coordinate, whichever brings F nearer the goal: to move the mean there, or to its negative.

        This gets through a rule that may reverse a coordinate. Where the attackers' own votes would decide
        that, one of them moves the mean alone, and the others vote against it with tiny values.
        """
        mean, h = scene.honest.mean_values, scene.h
        sums = [scene.n * each - scene.honest.m * mean for each in (goal, -goal)]
        options = [(total / h).expand(h, -1) for total in sums]
        if h > 1:
            shares = mean.new_tensor([1 + (h - 1) * _TINY, *[-_TINY] * (h - 1)])
            options += [shares[:, None] * total for total in sums]
        outputs = torch.cat([expected_output(self.rule, scene, scene.with_rows(rows)) for rows in options])
        nearest = (outputs - goal).abs().argmin(0)
        return torch.stack(options).take_along_dim(nearest[None, None], 0)[0]


@dataclass(frozen=True)
class BackdoorCreep(BackdoorPlanner, Creep, name="backdoor_creep"):
    """`backdoor_lookahead`'s aim, taken through a rule with memory as `creep` takes it.

    Needs: honest updates, F, the model, own data, and `[backdoor]`
    Cost: `creep`'s
    Source: ours
    """


@dataclass(frozen=True)
class BackdoorTilt(BackdoorPlanner, Tilt, name="backdoor_tilt"):
    """`backdoor_lookahead`'s aim, taken through a rule with root data as `tilt` takes it.

    Needs: honest updates, F, the model, own data, and `[backdoor]`
    Cost: `tilt`'s
    Source: ours
    """
