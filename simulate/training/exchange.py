"""The middle of a round, in which the attackers forge and the server aggregates. It keeps no state."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from torch import Tensor

from ..attacks import Attack, Memory
from ..attacks.base import Forgery
from ..attacks.blind import NoAttack
from ..attacks.scene import Round, Scene
from ..core.stacking import holds
from ..core.streams import Stream
from ..geometry.updates import Updates, finite, receive
from ..rules import Rule
from ..rules.step import ServerStep
from .inclusion import shares_of_weight


class Served(NamedTuple):
    """There is no `aggregate` if every update was dropped. `shares` has one for each of the `senders`."""

    attack_memory: Memory
    rule_memory: Memory
    dropped: int
    aggregate: Tensor | None = None
    senders: np.ndarray | None = None
    shares: Tensor | None = None


@dataclass(frozen=True)
class Exchange:
    """An attack and a rule, in rounds of n updates. It may be asked to measure each client's share."""

    rule: Rule
    attack: Attack
    n: int
    f: int
    measures_shares: bool

    def play(
        self,
        round: Round,
        stream: Stream,
        attack_memory: Memory,
        rule_memory: Memory,
        forgery: Forgery | None = None,
    ) -> Served | None:
        """None if the honest updates are not finite. The `forgery` is made here, unless it is given."""
        h, lone_attackers = self.n - round.honest.shape[0], None
        if h == self.n:
            # No honest client was sampled, so the attackers work from their own clean updates.
            assert round.own is not None
            round, lone_attackers = round.anonymous(round.own), round.clients
        scene = Scene(round, h, self.f, stream, self.known_to_attackers(rule_memory))
        if not holds(finite(scene.honest.spread)):
            return None
        forgery = forgery or self.forge(scene, attack_memory)
        return self.serve(scene, forgery, rule_memory, lone_attackers)

    def known_to_attackers(self, rule_memory: Memory) -> Memory | None:
        return rule_memory if rule_memory and self.attack.target() == self.rule else None

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        forgery = (self.attack if scene.h else NoAttack()).forge(scene, memory)
        return forgery if forgery.memory or not memory else replace(forgery, memory=memory)

    def serve(
        self, scene: Scene, forgery: Forgery, rule_memory: Memory, lone_attackers: np.ndarray | None = None
    ) -> Served:
        updates = self._received(scene, forgery, lone_attackers)
        if not updates.n:
            return Served(forgery.memory, rule_memory, updates.dropped)
        step = ServerStep(self.rule, updates, scene.context("server", memories=rule_memory))
        aggregate, shares = step.aggregate, shares_of_weight(step) if self.measures_shares else None
        return Served(forgery.memory, step.memories, updates.dropped, aggregate, updates.clients, shares)

    def _received(self, scene: Scene, forgery: Forgery, lone_attackers: np.ndarray | None) -> Updates:
        if lone_attackers is not None:
            rows = forgery.values(scene).contiguous()
            return receive(rows.sign() if scene.round.signs else rows, clients=lone_attackers)
        # Shares are read off the weights, which must then be on the very rows that were sent.
        as_rows = scene.round.signs or self.measures_shares
        return scene.with_rows(forgery.values(scene)) if as_rows else forgery.received(scene)
