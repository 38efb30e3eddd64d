"""A user's plain function as an attack."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from ..core.arrays import as_tensor
from ..core.functions import FromFunction
from ..core.names import ADAPTERS
from ..core.states import packed, unpacked
from ..rules import Rule
from .base import Attack, Forgery, Informed, Memory, expected_output, own_rows
from .scene import Scene


@dataclass(frozen=True)
class UserAttack(FromFunction, Informed):
    """The function returns one vector for all attackers to send, or a row for each.

    One that asks for `probe` gets the argument `against`, which names the rule to try.
    """

    SUPPLIED = ("h", "f", "own", "previous", "round")
    OFFERED = ("state", "parameters", "loss", "probe")

    def choose(self, scene: Scene, memory: Memory) -> Forgery:
        rows, round, state = scene.honest.rows, scene.round, unpacked(memory)
        known = {"h": scene.h, "f": scene.f, "own": own_rows(scene), "previous": round.previous}
        known |= {"round": scene.number, "state": state, "probe": partial(self._probe, scene)}
        if self.needs_model:
            model = scene.model_for(self)
            known |= {"parameters": model.parameters, "loss": model.loss}
        shapes = [(rows.shape[1],), (scene.h, rows.shape[1])]
        with torch.enable_grad():
            forged = self.call(rows.clone(), scene.context("attacker").stream, shapes, **known)
        return Forgery(rows=forged.expand(scene.h, -1), memory=packed(state, self) if self.has_state else {})

    def _probe(self, scene: Scene, rows: Any) -> Tensor:
        rule, like = self.target(), scene.honest.rows
        if rule is None:
            raise ValueError(f"probe needs a rule to try. Name one, as in {self.name}(median)")
        sent = as_tensor(rows, "what is given to probe").to(like)
        if sent.shape not in (like.shape[1:], (scene.h, like.shape[1])):
            raise ValueError(f"probe takes d values or h × d, not the shape {tuple(sent.shape)}")
        return expected_output(rule, scene, scene.with_rows(sent.expand(scene.h, -1)))[0]

    def target(self) -> Rule | None:
        return vars(self).get("against") if self.asks_for("probe") else None

    def tuned_to(self, rule: Rule) -> Attack:
        return replace(self, against=rule) if self.asks_for("probe") and not self.target() else self

    @classmethod
    def own_fields(cls, asked: set[str]) -> dict[str, Any]:
        return {"against": None | Rule} if "probe" in asked else {}

    @property
    def needs_model(self) -> bool:
        return self.asks_for("parameters") or self.asks_for("loss")


ADAPTERS["attack"] = UserAttack
