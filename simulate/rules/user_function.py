"""A user's plain function as a rule."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from ..core.functions import FromFunction
from ..core.names import ADAPTERS
from ..core.states import packed, unpacked
from ..geometry.updates import Updates
from ..geometry.vectors import Vector
from .base import Aggregate, Context, Memory, Rule, ServerInput

# The argument by which a function asks for each input.
_INPUTS: dict[str, ServerInput] = {"root": "root", "class_roots": "class_roots", "clients": "ids"}


@dataclass(frozen=True)
class UserRule(FromFunction, Rule):
    """Calls the function once for each round of a batch, on copies of all the coordinates and its state."""

    SUPPLIED = ("f", "root", "previous")
    OFFERED = ("state", "clients", "round", "class_roots")
    TAKES_ROUNDS_IN_TURN = True

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        outputs = [
            updates.span.columns_of(
                self._call(updates, weights, context, unpacked(context.memory))[None]
            ).clone()
            for weights in updates.weights
        ]
        return Aggregate(Vector(updates.span, dense=torch.cat(outputs)))

    def remember(self, updates: Updates, context: Context) -> Memory:
        if not self.keeps_state:
            return {}
        self._call(updates, updates.weights[0], context, state := unpacked(context.memory))
        return packed(state, self)

    def _call(self, updates: Updates, weights: Tensor, context: Context, state: dict[Any, Any]) -> Tensor:
        rows, ids = Vector(updates.span.whole, weights).values, updates.clients.tolist()
        known = {"f": context.f, "root": context.root, "previous": context.previous}
        known |= {"state": state, "round": context.round}
        known["clients"] = ids if context.names is None else [context.names[each] for each in ids]
        known["class_roots"] = context.class_roots and context.class_roots.rows
        return self.call(rows, context.stream, [(rows.shape[1],)], **known)

    def fewest_updates(self, f: int) -> int:
        return 2 * f + 1 if "f" in self.arguments else 1

    @property
    def server_inputs(self) -> set[ServerInput]:
        return {needed for key, needed in _INPUTS.items() if self.asks_for(key)}

    @property
    def keeps_state(self) -> bool:
        return self.asks_for("state")


ADAPTERS["rule"] = UserRule
