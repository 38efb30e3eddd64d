"""The server's work in one round. `Server`, Flower, training and the payoff matrix all go through it."""

from dataclasses import replace
from functools import cached_property

from torch import Tensor

from ..core.fixed import greatest, may_hold
from ..geometry.updates import Updates
from .base import Context, Draw, Memory, Rule


class ServerStep:
    """A rule at work on the updates that `receive` let in. It changes nothing that it is given.

    Each dropped update counts as one of the f attackers, so the rule is told to expect that many fewer.
    """

    def __init__(self, rule: Rule, updates: Updates, context: Context) -> None:
        self.rule, self.updates = rule, updates
        if may_hold(updates.dropped > 0):
            context = replace(context, f=greatest(context.f - updates.dropped, 0), told_f=context.most_f)
        self.context = context

    @cached_property
    def aggregate(self) -> Tensor:
        """The output that the server draws."""
        return self.rule.apply(self.updates, self.context).vector.values[0]

    @cached_property
    def draws(self) -> list[Draw]:
        """Every output that the server could draw, with its probability."""
        return self.rule.outcomes(self.updates, self.context)

    @cached_property
    def memories(self) -> Memory:
        """What the rule carries into the next round."""
        return self.rule.memories_after(self.updates, self.context)
