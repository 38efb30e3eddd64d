"""Server optimisers: how an aggregate moves the server's model."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from ..core.arguments import PositiveFloat, Range
from ..core.fixed import Real, scaled_sum
from ..core.names import Named
from ..rules.base import Memory

Decay = Annotated[float, Range(ge=0, lt=1)]


class ServerOptimizer(Named, kind="optimizer"):
    @abstractmethod
    def step(self, model: Tensor, aggregate: Tensor, rate: Real, state: Memory) -> tuple[Tensor, Memory]:
        """The next model and the next state, which starts empty or as zeros. Nothing changes in place."""

    def usual_rate(self, plain_rate: float) -> float:
        """A rate that suits this optimiser where `plain_rate` suits plain SGD."""
        return plain_rate


@dataclass(frozen=True)
class SGD(ServerOptimizer, name="sgd"):
    """Subtract the aggregate times the rate."""

    def step(self, model: Tensor, aggregate: Tensor, rate: Real, state: Memory) -> tuple[Tensor, Memory]:
        return scaled_sum(model, aggregate, -rate), state


@dataclass(frozen=True)
class FedAvgM(ServerOptimizer, name="fedavgm"):
    """SGD with momentum on the aggregates.

    Source: Hsu et al., 2019
    """

    momentum: Decay = 0.9

    def step(self, model: Tensor, aggregate: Tensor, rate: Real, state: Memory) -> tuple[Tensor, Memory]:
        velocity = aggregate + self.momentum * state.get("velocity", 0.0)
        return scaled_sum(model, velocity, -rate), {"velocity": velocity}

    def usual_rate(self, plain_rate: float) -> float:
        # Steady aggregates then move the model as far as they do under SGD.
        return round(plain_rate * (1 - self.momentum), 12)


@dataclass(frozen=True)
class FedAdam(ServerOptimizer, name="fedadam"):
    """Adam on the aggregates, with the bias correction of Flower's FedAdam.

    Source: Reddi et al., 2021
    """

    beta_1: Decay = 0.9
    beta_2: Decay = 0.99
    tau: PositiveFloat = 1e-3

    def step(self, model: Tensor, aggregate: Tensor, rate: Real, state: Memory) -> tuple[Tensor, Memory]:
        steps = state["steps"] + 1 if state else aggregate.new_ones((), dtype=torch.int64)
        mean = self.beta_1 * state.get("mean", 0.0) + (1 - self.beta_1) * aggregate
        square = self.beta_2 * state.get("square", 0.0) + (1 - self.beta_2) * aggregate.square()
        # Flower corrects as if one more step had been taken.
        later = steps.double() + 1
        rate = rate * (1 - self.beta_2**later).sqrt() / (1 - self.beta_1**later)
        # A root has no finite slope at 0, and attackers who look ahead differentiate this step.
        size = square.clamp(min=torch.finfo(square.dtype).tiny).sqrt() + self.tau
        state = {"mean": mean, "square": square, "steps": steps}
        return scaled_sum(model, mean / size, -rate), state

    def usual_rate(self, plain_rate: float) -> float:
        return 0.01
