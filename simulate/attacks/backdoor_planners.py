"""The planning attacks with the backdoor as their objective, which makes them tuned to the defence."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..core.arguments import PositiveFloat
from ..core.fixed import first_of, when
from .backdoor import Planter
from .base import Forgery, Memory, expected_output, length_of, own_rows
from .lookahead import Planner
from .push import best_of, lasting_errors, push, worth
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
    FREE_ARGUMENTS = ("reach",)

    reach: PositiveFloat = 2.0

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        view = scene.round.backdoor
        assert view is not None
        aim, plan = self.aim(scene, memory)
        poisoned, kept = view.updates(Poison(), memory)
        # A rule with no limit would let the attackers wreck the model. So they want a bias of `reach` times
        # the difference that poison makes to their own updates, which shrinks as the backdoor takes hold.
        wanted = self.reach * length_of(scene.mean_of(poisoned - own_rows(scene)))
        rows, error = when(
            (wanted > 0) & (wanted < torch.inf),
            lambda: self._best(scene, aim, wanted, poisoned),
            lambda: (own_rows(scene), plan["bias"]),
        )
        return Forgery(rows=rows, memory=self.with_error(plan, error) | kept)

    def _best(self, scene: Scene, aim: Tensor, wanted: Tensor, poisoned: Tensor) -> tuple[Tensor, Tensor]:
        others = [poisoned, self._by_coordinate(scene, scene.honest.mean_values + wanted * aim)]
        pushed, error = push(self.rule, scene, aim, wanted)
        errors = [error, *lasting_errors(self.rule, scene, others)]
        return best_of([pushed, *others], errors, worth(torch.stack(errors), aim, wanted))

    def _by_coordinate(self, scene: Scene, goal: Tensor) -> Tensor:
        """In each coordinate, whichever brings F nearer the goal: to move the mean there, or to its negative.

        This gets through a rule that may reverse a coordinate. Where the attackers' own votes would decide
        that, one of them moves the mean alone, and the others vote against it with tiny values.
        """
        mean, h = scene.honest.mean_values, scene.attackers
        sums = [scene.n * each - scene.honest.count * mean for each in (goal, -goal)]
        options = [(total / h).expand(scene.h, -1) for total in sums]
        if scene.h > 1:
            shares = first_of(scene.h, 1, mean.device).to(mean.dtype) * (1 + h * _TINY) - _TINY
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
