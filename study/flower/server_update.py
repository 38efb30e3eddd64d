"""The server optimiser and its schedule, as a study trained with them."""

import math
from dataclasses import dataclass

from torch import Tensor

from ...simulate.optimization.optimizers import ServerOptimizer
from ...simulate.optimization.schedules import ConstantRate, RateSchedule
from ..io.strategy import SavedServer


@dataclass
class ServerUpdate:
    """Clients return weights, so an aggregate is `update_scale` times what the study's optimiser got."""

    optimizer: ServerOptimizer
    rate: float
    schedule: RateSchedule
    update_scale: float = 1.0
    rounds: int | None = None

    @classmethod
    def of(
        cls, saved: SavedServer | None, optimizer: str | None, rate: float | None, schedule: str | None
    ) -> "ServerUpdate":
        """An argument replaces what was saved. The saved rate and scale go with the saved optimiser."""
        saved = saved or SavedServer()
        if rate is not None and not (isinstance(rate, int | float) and 0 < rate < math.inf):
            raise ValueError(f"server_learning_rate must be a positive number, not {rate!r}")
        chosen = ServerOptimizer.parse(optimizer or saved.optimizer)
        if chosen != ServerOptimizer.parse(saved.optimizer):
            saved = SavedServer(schedule=saved.schedule)
        rate = rate or saved.learning_rate or chosen.usual_rate(1.0)
        return cls(chosen, rate, RateSchedule.parse(schedule or saved.schedule), saved.update_scale)

    def __str__(self) -> str:
        return f"{self.optimizer} at the rate {self.rate:g}, {self.schedule}"

    def check(self) -> None:
        if self.rounds is None and self.schedule != ConstantRate():
            raise ValueError(
                f"the schedule {self.schedule} needs the number of rounds, which `start` is given"
            )

    def arguments(
        self, weights: Tensor, aggregate: Tensor, server_round: int
    ) -> tuple[Tensor, Tensor, float]:
        """What the server's optimiser steps with. Flower counts rounds from 1."""
        rate = self.rate * self.schedule.factor(server_round - 1, self.rounds or 1)
        aggregate = aggregate.to(weights)
        return weights, aggregate if self.update_scale == 1 else aggregate / self.update_scale, rate
