"""Attacks that plant a study's backdoor, with no knowledge of the rule."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Annotated, ClassVar

import torch
from torch import Tensor

from ..core.arguments import Count, NonNegativeFloat, PositiveFloat, Range
from ..core.fixed import Real
from .base import Attack, Forgery, Memory, own_rows, unit
from .blind import if_awake
from .scene import Scene
from .view import BackdoorView, Poison


class Planter(Attack):
    """An attack on the backdoor's success. Outside the backdoor's rounds, its attackers are honest.

    One that learns its trigger remembers the values as "trigger", and success is then measured with those.
    """

    # Whether the attack should work on stamped samples, and not on clean ones.
    STAMPS: ClassVar[bool] = True

    @abstractmethod
    def plant(self, scene: Scene, view: BackdoorView, memory: Memory) -> Forgery:
        """As `forge`, in a round in which the attackers act."""

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        if (view := scene.round.backdoor) is None:
            raise ValueError(f"{self} needs a model, data and a trigger. Play it in a study with [backdoor].")
        return if_awake(view.acts, lambda: self.plant(scene, view, memory), scene, memory)

    @property
    def needs_model(self) -> bool:
        return True


def planter_in(attack: Attack) -> Planter | None:
    """The attack itself or one that it wraps, if that plants a backdoor."""
    return next((part for part in attack.nested_parts() if isinstance(part, Planter)), None)


def trained(view: BackdoorView, poison: Poison, memory: Memory, scale: Real) -> Forgery:
    rows, kept = view.updates(poison, memory)
    return Forgery(rows=scale * rows, memory=kept)


def descended(view: BackdoorView, poison: Poison, steps: int, pull: float = 0.0) -> Tensor:
    """How far SGD on the attackers' pooled data moves the model. `pull` is the weight of that distance."""
    (rate, momentum), moved = view.descent, torch.zeros_like(view.parameters)
    velocity = torch.zeros_like(moved)
    for step in range(steps):
        gradient = view.gradient(view.parameters - moved, poison, step)
        velocity = momentum * velocity + (gradient.lerp(-unit(moved), pull) if pull else gradient)
        moved = moved + rate * velocity
    return moved


@dataclass(frozen=True)
class StampedTraining(Planter, name="backdoor"):
    """Updates, times `scale`, from training with some samples stamped and labelled as the target.

    Needs: own data, and `[backdoor]`
    Cost: h clients' training
    Source: BadNets (Gu et al., 2017)
    """

    FREE_ARGUMENTS = ("scale",)

    scale: PositiveFloat = 1.0

    def plant(self, scene: Scene, view: BackdoorView, memory: Memory) -> Forgery:
        return trained(view, Poison(), memory, self.scale)


@dataclass(frozen=True)
class TargetedFlip(Planter, name="targeted_flip"):
    """Updates, times `scale`, from training with the source class labelled as the target, and no trigger.

    Needs: own data, and `[backdoor]`
    Cost: h clients' training
    Source: Tolpegin et al., 2020
    """

    STAMPS = False
    FREE_ARGUMENTS = ("scale",)

    scale: PositiveFloat = 1.0

    def plant(self, scene: Scene, view: BackdoorView, memory: Memory) -> Forgery:
        return trained(view, Poison("none", share=1.0), memory, self.scale)


@dataclass(frozen=True)
class DBA(Planter, name="dba"):
    """As `backdoor`, but each attacker stamps only its own piece of the trigger.

    Needs: own data, and `[backdoor]`
    Cost: h clients' training
    Source: Xie et al., 2020
    """

    FREE_ARGUMENTS = ("scale",)

    scale: PositiveFloat = 1.0

    def plant(self, scene: Scene, view: BackdoorView, memory: Memory) -> Forgery:
        return trained(view, Poison("piece"), memory, self.scale)


@dataclass(frozen=True)
class Neurotoxin(Planter, name="neurotoxin"):
    """As `backdoor`, but avoiding the share `masked` of coordinates that the last aggregate moved most.

    Needs: own data, the last aggregate, and `[backdoor]`
    Cost: h clients' training
    Source: Zhang et al., 2022
    """

    FREE_ARGUMENTS = ("scale",)

    masked: Annotated[float, Range(ge=0, lt=1)] = 0.03
    scale: PositiveFloat = 1.0

    def plant(self, scene: Scene, view: BackdoorView, memory: Memory) -> Forgery:
        benign = scene.previous_or(scene.mean_of(own_rows(scene)))
        busiest = benign.abs().topk(math.ceil(self.masked * len(benign)), sorted=False).indices
        return trained(
            view, Poison(mask=torch.ones_like(benign).scatter(0, busiest, 0.0)), memory, self.scale
        )


@dataclass(frozen=True)
class ModelReplacement(Planter, name="model_replacement"):
    """Train a backdoored model X for `steps`, and send `scale` (n/h) times the update that leads to X.

    Needs: own data, and `[backdoor]`
    Cost: `steps` gradients
    Source: Bagdasaryan et al., 2020
    """

    steps: Count = 50
    scale: PositiveFloat | None = None
    disguise: Annotated[float, Range(ge=0, lt=1)] = 0.0

    def plant(self, scene: Scene, view: BackdoorView, memory: Memory) -> Forgery:
        update = descended(view, Poison(), self.steps, self.disguise) / view.server_rate
        return Forgery(rows=((self.scale or scene.n / scene.attackers) * update).expand(scene.h, -1))


@dataclass(frozen=True)
class A3FL(Planter, name="a3fl"):
    """As `backdoor`, with a trigger that is learnt to work even on a model that was taught to ignore it.

    Needs: own data, and `[backdoor]`
    Cost: h clients' training, and 2 `steps` + `unlearning` + 2 gradients
    Source: Zhang et al., 2023
    """

    RUN_BY_RUN = "it learns its trigger through autograd, inside the round"

    steps: Count = 5
    rate: Annotated[float, Range(gt=0, le=1)] = 0.01
    unlearning: Count = 5
    weight: NonNegativeFloat = 0.01
    scale: PositiveFloat = 1.0

    def plant(self, scene: Scene, view: BackdoorView, memory: Memory) -> Forgery:
        start, low, high = view.trigger
        trigger = memory.get("trigger", start)
        if (low < high).any():
            trigger = self._learnt(view, trigger)
        forgery = trained(view, Poison(trigger=trigger), memory, self.scale)
        return replace(forgery, memory=forgery.memory | {"trigger": trigger})

    def _learnt(self, view: BackdoorView, trigger: Tensor) -> Tensor:
        (_, low, high), model = view.trigger, view.parameters
        ignored = Poison(trigger=trigger, share=1.0, true_labels=True)
        hardened = model - descended(view, ignored, self.unlearning)
        first, second = (unit(view.gradient(each, ignored, 0)) for each in (model, hardened))
        weight = self.weight * (first @ second)
        for step in range(self.steps):
            with torch.enable_grad():
                leaf = trigger.detach().requires_grad_()
                loss = view.trigger_loss(model, leaf, step) + weight * view.trigger_loss(hardened, leaf, step)
                slope = torch.autograd.grad(loss, leaf)[0].nan_to_num(0)
            trigger = (trigger - self.rate * (high - low) * slope.sign()).clamp(low, high)
        return trigger
