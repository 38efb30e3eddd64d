"""Federated training under one rule and one attack."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pandas as pd
import torch

from ..attacks import Attack, Memory
from ..attacks.base import Forgery
from ..attacks.scene import Round
from ..geometry.poisoned import Seating
from ..models.autograd import copied
from ..models.built_in import Model
from ..models.saved import model_file
from ..rules import Rule
from ..rules.base import RootLoss, ServerModel
from .clients import Clients
from .exchange import Exchange, Served
from .federation import Federation
from .foresight import Foresight
from .inclusion import Inclusion
from .planting import Planting
from .root_data import RootData
from .success import Success


@dataclass(frozen=True, eq=False)
class TrainingResult:
    """`curve` has the round, the accuracy on validation and test data, and any other metric's `score`.

    From `diverged_at` on it holds what each metric gives a run that diverged.
    `clients` and `classes` are there if the setting has `inclusion`, and `successes` if it has a backdoor.
    """

    curve: pd.DataFrame
    diverged_at: int | None
    rounds_over_f: int
    dropped_updates: int
    clients: pd.DataFrame | None = None
    classes: pd.DataFrame | None = None
    successes: pd.DataFrame | None = None


class Training:
    """A run that advances a round at a time. `state()` is a checkpoint from which it goes on bit for bit."""

    # Raised whenever a change alters the numbers of training, so that stored results are computed again.
    REVISION = 1

    def __init__(
        self,
        federation: Federation,
        rule: str | Rule,
        attack: str | Attack,
        state: Mapping[str, np.ndarray] | None = None,
        evaluate: bool = True,
    ) -> None:
        self.federation, self._setting = federation, federation.setting
        self.rule = Rule.parse(rule)
        self.attack = Attack.parse(attack).tuned_to(self.rule)
        self.clients = Clients(federation, range(federation.server), self.attack.data_poisoning)
        self._root_data = RootData(federation, [self.rule], [self.attack])
        self.parameters = federation.network.initial.clone()
        self.buffers = copied(federation.network.buffers)
        self._previous = torch.zeros_like(self.parameters)
        self.memories: dict[str, Memory] = {"attack": {}, "rule": {}, "optimizer": {}}
        self._optimizer = self._setting.server_optimizer
        self.round, self._rounds_over_f, self._dropped, self._diverged = 0, 0, 0, False
        points = self._setting.evaluations + 1 if evaluate else 0
        self._marks = np.unique(np.linspace(0, self._setting.rounds, points).round())
        self._scores = np.tile(federation.task.diverged_scores(), (len(self._marks), 2))
        self._inclusion = Inclusion(federation, self._marks) if evaluate and self._setting.inclusion else None
        backdoor = self._setting.backdoor if evaluate else None
        self._success = backdoor and Success(federation, backdoor, self.attack, self._marks)
        setting = self._setting
        self.exchange = Exchange(self.rule, self.attack, setting.n, setting.f, bool(self._inclusion))
        # Where every client takes part, each keeps its place in the server's list.
        ids, sizes = federation.ids, federation.sizes[: setting.clients]
        self._seating = None
        if setting.n == setting.clients > setting.byzantine:
            self._seating = Seating.of(ids, setting.byzantine, sizes, ids, federation.device)
        if state is None:
            self._evaluate()
        else:
            self._restore(state)

    @property
    def finished(self) -> bool:
        return self._diverged or self.round >= self._setting.rounds

    def step(self) -> None:
        members = self.federation.sample(self.round)
        self.finish_round(members, self.updates_of(self.clients, members))

    def updates_of(self, clients: Clients, members: np.ndarray, commit: bool = True) -> torch.Tensor:
        """What these members compute from the server's model in this round."""
        return clients.updates(self.parameters, members, self.round, commit, self.buffers)

    def finish_round(self, members: np.ndarray, rows: torch.Tensor) -> None:
        """The rest of a round once the members' clean updates are in: attack, rule and step."""
        round = self.begin_round(members, rows)
        self.end_round(round, self.play(round))

    def begin_round(self, members: np.ndarray, rows: torch.Tensor) -> Round:
        round, poisoning = self.round_of(members, rows, self._root_data), self.clients.poisoning
        return replace(round, poisoned={poisoning: round.own}) if poisoning else round

    def play(self, round: Round, forgery: Forgery | None = None) -> Served | None:
        stream, memories = self.federation.stream.child("round", self.round), self.memories
        return self.exchange.play(round, stream, memories["attack"], memories["rule"], forgery)

    def end_round(self, round: Round, outcome: Served | None) -> None:
        """With no outcome, the run has diverged."""
        if outcome is None:
            self._diverged = True
        else:
            self._rounds_over_f += self._setting.n - round.honest.shape[0] > self._setting.f
            self._advance(outcome)
        if self.buffers:
            self.buffers = self.federation.refreshed(self.parameters, self.buffers, self.round)
        self.round += 1
        self._evaluate()

    def round_of(
        self, members: np.ndarray, rows: torch.Tensor, root_data: RootData, commit: bool = True
    ) -> Round:
        """The members' updates, with what the server knows from its model, its data and the round before."""
        federation, m = self.federation, int(np.searchsorted(members, self.federation.honest))
        known, guess = root_data.views(partial(self.updates_of, commit=commit), self.loss_on)
        view = self.foresight(*federation.attackers_samples) if self._setting.byzantine else None
        backdoor = self._setting.backdoor
        return Round(
            honest=rows[:m],
            own=rows[m:],
            clients=federation.ids[members],
            sizes=federation.sizes[members],
            number=self.round,
            previous=self._previous if self.round else None,
            signs=bool(self._setting.rsa),
            model=view,
            backdoor=backdoor
            and view
            and Planting(federation, backdoor, members[m:], self.clients, view, commit),
            knows_root=self._setting.knows_root,
            root_guess=guess,
            server_model=ServerModel(self.parameters / self._setting.plain_step, federation.network.shapes),
            seating=self._seating,
            **known._asdict(),
        )

    def loss_on(self, inputs: torch.Tensor, labels: torch.Tensor) -> RootLoss:
        """The loss on these samples after this round's model steps by each of some aggregates."""
        model, buffers, state = self.parameters, self.buffers, self.memories["optimizer"]
        rate = self._setting.server_step_in(self.round)

        def losses(aggregates: torch.Tensor) -> torch.Tensor:
            models, _ = self._optimizer.step(model, aggregates, rate, state)
            return self.federation.network.losses(models, inputs, labels, buffers)

        return losses

    def foresight(self, inputs: torch.Tensor, labels: torch.Tensor) -> Foresight:
        """The view ahead from this round's model, for whoever holds these samples."""
        federation, state = self.federation, self.memories["optimizer"]
        stream = federation.stream.child("foresight", self.round)
        now = (self.round, self.parameters, self.buffers, state)
        return Foresight(
            federation.network, self._setting, federation.task.harm, *now, inputs, labels, stream
        )

    def _advance(self, outcome: Served) -> None:
        self._dropped += outcome.dropped
        self.memories |= {"attack": outcome.attack_memory, "rule": outcome.rule_memory}
        if outcome.aggregate is None:
            return
        if self._inclusion and outcome.senders is not None and outcome.shares is not None:
            self._inclusion.add_round(self.round, outcome.senders, outcome.shares)
        self._previous, rate = outcome.aggregate, self._setting.server_step_in(self.round)
        self.parameters, self.memories["optimizer"] = self._optimizer.step(
            self.parameters, outcome.aggregate, rate, self.memories["optimizer"]
        )

    def _evaluate(self) -> None:
        if self._success and not self._diverged:
            self._success.evaluate(self.round, self.parameters, self.buffers, self.memories["attack"])
        if self._diverged or self.round not in self._marks:
            return
        federation, scores = self.federation, []
        for inputs, labels in federation.scored_sets:
            outputs = federation.network.outputs(self.parameters, inputs, self.buffers)
            if not outputs.isfinite().all():
                self._diverged = True
                return
            scores += federation.task.scores(outputs, labels)
        self._scores[self._marks == self.round] = scores
        if self._inclusion:
            self._inclusion.evaluate(self.round, self.parameters, self.buffers)

    def result(self) -> TrainingResult:
        measures = self.federation.task.measures
        columns = [f"{part}_{measure}" for part in ("validation", "test") for measure in measures]
        curve = pd.DataFrame(self._scores, columns=columns)
        curve.insert(0, "round", self._marks.astype(np.int64))
        inclusion = (self._inclusion.clients(), self._inclusion.classes()) if self._inclusion else ()
        diverged_at = self.round if self._diverged else None
        result = TrainingResult(curve, diverged_at, self._rounds_over_f, self._dropped, *inclusion)
        return replace(result, successes=self._success.table()) if self._success else result

    def model_file(self) -> bytes:
        """The model as it stands, as the content of a safetensors file."""
        network, model = self.federation.network, Model.parse(self._setting.model)
        trained = network.named(self.parameters) | self.buffers
        return model_file(network.module, trained, model, self.federation.task)

    def _arrays(self) -> dict[str, torch.Tensor]:
        """The state whose shapes are known from the start."""
        arrays = {"parameters": self.parameters, "previous": self._previous}
        arrays |= {f"buffers.{name}": buffer for name, buffer in self.buffers.items()}
        arrays["accuracies"] = torch.from_numpy(self._scores)
        if self._success:
            arrays["successes"] = torch.from_numpy(self._success.rates)
        if self._inclusion:
            arrays["inclusion.shares"] = torch.from_numpy(self._inclusion.shares)
            arrays["inclusion.accuracies"] = torch.from_numpy(self._inclusion.accuracies)
        for name, group in ({"clients": self.clients} | self._root_data.groups).items():
            if group.remembers:
                arrays[f"{name}.{self._setting.client_algorithm.KEPT}"] = group.kept
            arrays[f"{name}.started"] = torch.from_numpy(group.started)
        return arrays

    def state(self) -> dict[str, np.ndarray]:
        tensors = self._arrays()
        for owner, memory in self.memories.items():
            tensors |= {f"{owner}.{key}": value for key, value in memory.items()}
        counts = np.array([self.round, self._rounds_over_f, self._dropped, self._diverged])
        return {key: value.to("cpu", copy=True).numpy() for key, value in tensors.items()} | {
            "counts": counts
        }

    def _restore(self, state: Mapping[str, np.ndarray]) -> None:
        for key, array in self._arrays().items():
            array.copy_(torch.tensor(state[key]))
        self.round, self._rounds_over_f, self._dropped, diverged = state["counts"].tolist()
        self._diverged = bool(diverged)
        for key in state:
            owner, _, name = key.partition(".")
            if owner in self.memories:
                self.memories[owner][name] = torch.tensor(state[key], device=self.federation.device)
