"""The attacker's view: one round before the attack, and what the server would receive after it."""

from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.stacking import holds
from ..core.streams import Stream
from ..geometry.class_roots import ClassRoots
from ..geometry.honest import Honest
from ..geometry.poisoned import Poisoned, Seating, candidates_at_once, receive_beside
from ..geometry.updates import Combinations, Updates, finite, joined
from ..geometry.vectors import Span, Vector
from ..rules.base import Context, Memory, RootLoss, ServerModel
from .view import BackdoorView, ModelView


class RootView(NamedTuple):
    """What rules take from root data, under the names that `Round` and `Context` give it."""

    root: Tensor | None = None
    root_loss: RootLoss | None = None
    class_roots: ClassRoots | None = None


@dataclass(frozen=True, eq=False)
class Round:
    """The honest updates of a round, and whatever else is known about it.

    `own` holds the attackers' clean updates and `poisoned` their updates under each named poisoning of
    their data. `clients` (ids) and `sizes` (sample counts) list the honest clients first, then the attackers.
    `previous` is the last aggregate applied. With `signs`, as in RSA, the server takes only the sign of what
    it is sent. `model` is what the attackers can work out from the broadcast model and their own data.
    Unless an attacker `knows_root`, it tries rules with `root_guess` in place of the server's root data.
    `seating` follows from `clients` and `sizes`, and may be given to save working it out again.
    """

    honest: Tensor
    own: Tensor | None = None
    poisoned: Mapping[str, Tensor] = field(default_factory=dict)
    root: Tensor | None = None
    clients: np.ndarray | None = None
    sizes: np.ndarray | None = None
    number: int | None = None
    previous: Tensor | None = None
    root_loss: RootLoss | None = None
    signs: bool = False
    model: ModelView | None = None
    class_roots: ClassRoots | None = None
    knows_root: bool = True
    root_guess: RootView | None = None
    server_model: ServerModel = field(default_factory=ServerModel)
    backdoor: BackdoorView | None = None
    seating: Seating | None = None

    def anonymous(self, honest: Tensor) -> "Round":
        """The round with other honest updates, whose senders are unknown."""
        return replace(self, honest=honest, clients=None, sizes=None, seating=None)


class Scene:
    """A round with h attackers in it, shared by every attack and rule that is tried on that round.

    `memories` is the state of the rule that the attack is tuned to.
    """

    def __init__(self, round: Round, h: int, f: int, stream: Stream, memories: Memory | None = None) -> None:
        self._memories = memories or {}
        self.round, self.h, self.f, self._stream = round, h, f, stream
        self.honest = Honest(round.honest)
        self.n, self.knows_root = self.honest.m + h, round.knows_root
        # Plans that start from no bias, by horizon. They are the same against every rule.
        self.first_plans: dict[int, Tensor] = {}

    @property
    def clients(self) -> np.ndarray:
        return np.arange(self.n) if self.round.clients is None else self.round.clients

    @cached_property
    def seating(self) -> Seating:
        """Attackers stand at random in the server's list, so ties are fair."""
        if self.round.seating:
            return self.round.seating
        if self.round.clients is None:
            shuffled = self._stream.child("slots").numpy().permutation(self.n)
            order = np.concatenate([np.sort(shuffled[self.h :]), np.sort(shuffled[: self.h])])
        else:
            order = self.clients.argsort().argsort()
        return Seating.of(order, self.h, self.round.sizes, self.clients, self.honest.span.device)

    @cached_property
    def _honest_ids(self) -> dict[int, int]:
        """A study's rule names a trusted client by its place among the honest ones."""
        return dict(enumerate(self.clients[: self.honest.m].tolist()))

    def context(self, *purpose: int | str, memories: Memory | None = None) -> Context:
        """Only the purpose "server" is sure to get the true root data, so no attack can use it by mistake."""
        round = self.round
        true = RootView(round.root, round.root_loss, round.class_roots)
        seen = true if purpose == ("server",) or self.knows_root else round.root_guess or RootView()
        return Context(
            self.f,
            self._stream.child(*purpose),
            previous=round.previous,
            memories=self._memories if memories is None else memories,
            numbers=self._honest_ids,
            round=round.number or 0,
            model=round.server_model,
            **seen._asdict(),
        )

    def knowing_root(self, known: bool) -> "Scene":
        """The same round, for an attacker who knows the server's root data or does not."""
        if known == self.knows_root:
            return self
        scene = copy(self)
        scene.knows_root = known
        return scene

    def guessing(self, guess: RootView) -> "Scene":
        """The same round, for an attacker with this estimate of the server's root data."""
        scene = copy(self)
        scene.round = replace(self.round, root_guess=guess)
        return scene

    def planning_on(self, view: ModelView) -> "Scene":
        """The same round, for an attacker who looks ahead to another kind of harm."""
        scene = copy(self)
        scene.round, scene.first_plans = replace(self.round, model=view), {}
        return scene

    def model_for(self, attack: object) -> ModelView:
        if self.round.model is None:
            raise ValueError(
                f"{attack} needs the model and the attackers' data, and these rounds hold only updates. "
                "Play it in a study, with `byzgame run` or `run_study`."
            )
        return self.round.model

    def in_batches(self, score: Callable[..., Tensor], *candidates: Tensor) -> Tensor:
        """`score` of the candidates' rows, a few at a time: a rule may hold an n × n matrix for each."""
        size = candidates_at_once(self.n)
        if candidates[0].shape[0] <= size:
            return score(*candidates)
        return joined(map(score, *(each.split(size) for each in candidates)), candidates[0].shape[0], 0)

    def with_copies(self, forged: Vector) -> Poisoned:
        """A round for each forged vector, in which all attackers send it."""
        return Poisoned(forged, self.seating)

    def with_combinations(self, span: Span, forged: Tensor) -> Combinations:
        """A round for each h × size weights on a span whose rows are the honest updates."""
        weights = torch.cat([span.identity[: self.honest.m].expand(len(forged), -1, -1), forged], 1)
        seating = self.seating
        return Combinations(span, weights.index_select(1, seating.client_in), seating.sizes, seating.clients)

    def with_each(self, options: list[Tensor]) -> Combinations | None:
        """`with_rows` of each option as one batch, or None if a row would be dropped."""
        span = self.honest.span_with(self._as_received(torch.cat(options)))
        if not holds(finite(span.squared_extra_lengths).all()):
            return None
        return self.with_combinations(span, span.identity[self.honest.m + 1 :].unflatten(0, (-1, self.h)))

    def with_rows(self, forged: Tensor) -> Updates:
        """The round in which each attacker sends its own row, less the rows that are not finite."""
        return receive_beside(self.honest, self._as_received(forged), self.seating)

    def _as_received(self, forged: Tensor) -> Tensor:
        return forged.sign().where(forged.isfinite(), forged) if self.round.signs else forged
