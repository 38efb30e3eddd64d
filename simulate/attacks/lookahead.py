"""An attacker who plans ahead: a steady bias in the direction that training does not repair."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from ..core.arguments import Range
from ..core.stacking import holds
from .base import Forgery, Memory, Tuned, own_rows, unit
from .push import push
from .scene import Scene

MAX_HORIZON = 1_000
# A long horizon changes slowly, so the plan is renewed this many times within one.
_PLANS_IN_A_HORIZON = 5
# The weight of the newest plan in the aim, and of the newest error in the bias.
_NEWEST = 0.5
# Plans assume this share of the bias that gets through. With all of it, the foreseen model is already
# wrecked, the harm is flat there, and its gradient says little.
_ASSUMED_BIAS = 0.4
# After a pause of more rounds than this, the old plan no longer fits the model.
_LONGEST_PAUSE = 4


def rounds_between_plans(horizon: int) -> int:
    return max(1, round(horizon / _PLANS_IN_A_HORIZON))


@dataclass(frozen=True)
class Planner(Tuned):
    """An attack that aims along the bias which most harms the model `horizon` rounds on."""

    PLANS_AHEAD = True

    horizon: Annotated[int, Range(ge=1, le=MAX_HORIZON)] | None = None

    def aim(self, scene: Scene, memory: Memory) -> tuple[Tensor, Memory]:
        """This round's unit direction, and the plan to remember."""
        mean, view = scene.honest.mean_values, scene.model_for(self)
        horizon, now = self.horizon or view.horizon, torch.tensor(scene.round.number or 0)
        if not memory or holds(now - memory["round"] > _LONGEST_PAUSE):
            bias = torch.zeros_like(mean)
            if horizon not in scene.first_plans:
                scene.first_plans[horizon] = unit(view.foresee(mean, bias, horizon))
            memory = {"aim": scene.first_plans[horizon], "bias": bias, "planned": now}
        elif holds(now - memory["planned"] >= rounds_between_plans(horizon)):
            plan = unit(view.foresee(mean, _ASSUMED_BIAS * memory["bias"], horizon))
            memory = memory | {"aim": memory["aim"].lerp(plan, _NEWEST), "planned": now}
        # A model that is certain of every answer has no slope. Pushing against μ at least stops it learning.
        return unit(memory["aim"].where(memory["aim"].any(), -mean)), memory | {"round": now}

    @staticmethod
    def with_error(memory: Memory, error: Tensor) -> Memory:
        """The plan, once it has taken note of the error that got through in a round."""
        return memory | {"bias": memory["bias"].lerp(error, _NEWEST)}

    @staticmethod
    def follows(scene: Scene, memory: Memory) -> bool:
        """Whether the attackers took part in the round just before this one."""
        return bool(memory) and holds(memory["round"] + 1 == (scene.round.number or 0))

    def _stand_ins(self, scene: Scene) -> Tensor:
        """A lone attacker sees no spread. It guesses that the others differ from it by its own size."""
        own = own_rows(scene)
        if len(own) > 1:
            return super()._stand_ins(scene)
        draws = own.new_empty(scene.honest.m, own.shape[1])
        return own + own.abs() * draws.normal_(
            generator=scene.context("attacker", "stand-ins").stream.torch(own.device)
        )

    @property
    def needs_model(self) -> bool:
        return True


@dataclass(frozen=True)
class Lookahead(Planner, name="lookahead"):
    """The steady bias that most harms the model `horizon` rounds on, pushed as far as F lets it through.

    Needs: honest updates, F, the model, own data
    Cost: 4 batches of calls of F, and about 11 gradients
    Source: ours, a variant of Anticipate (Wen et al., 2022)
    """

    REVISION = 2

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        aim, plan = self.aim(scene, memory)
        rows, error = push(self.rule, scene, aim)
        return Forgery(rows=rows, memory=self.with_error(plan, error))
