"""The server's work in one round. `Server`, Flower, training and the payoff matrix all go through it."""

from dataclasses import replace
from functools import cached_property

import torch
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
    def shares(self) -> Tensor:
        """Each update's expected share of the clients' total weight; NaN if the rule does not tell.

        The updates must be points of their span, as `Received` ones are.
        """
        updates = self.updates
        shares = updates.ones()[0] * 0
        for chance, output in self.draws:
            weights = updates.of_present(updates.weights[0] @ output.vector.attributed_weights()[0])
            total = weights.sum()
            shares = shares + chance * torch.where(total == 0, 0.0, weights / total)
        return shares

    @cached_property
    def memories(self) -> Memory:
        """What the rule carries into the next round."""
        return self.rule.memories_after(self.updates, self.context)
