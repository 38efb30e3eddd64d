"""Playing the round: for a lone run as it stands, or for a batch of runs as one program with fixed shapes."""

from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import torch
from torch import Tensor
from torch.utils._pytree import tree_map

from ..core.fixed import fixed_shapes
from . import replay
from .draws import Draws, Moment, PreparedDraws, Request, answers
from .matchup import Matchup
from .round import RoundShape, play_round
from .state import State, filled_out, of_run, stacked


class Runner(Protocol):
    """Holds each run's state. `reads_back` says whether looking at it after every round is free."""

    states: list[State]
    reads_back: bool

    def play(self, round: int) -> None: ...


def runner_for(matchups: Sequence[Matchup], states: Sequence[State]) -> Runner:
    """A CPU is busy with one run, and gains from the work that a run which reads its tensors can skip."""
    first = matchups[0]
    if len(matchups) == 1 and (first.federation.device.type == "cpu" or first.run_by_run):
        return LoneRun(first, states[0])
    return Batch(matchups, states)


class LoneRun:
    reads_back = True

    def __init__(self, matchup: Matchup, state: State) -> None:
        self._matchup, self.states, self._known = matchup, [state], {}

    def play(self, round: int) -> None:
        moment = Moment.of(self._matchup, round)
        shape, draws = RoundShape(moment.attackers), Draws(moment, self._known)
        self.states[0] = play_round(self._matchup, shape, self.states[0], draws)


class Batch:
    """Runs of one likeness, which are all in the same round.

    Their states and draws stay in the same tensors, so a card can replay what it recorded. There are two
    programs at most: a round in which some run's attackers renew their plan, and a round in which none do.
    """

    reads_back = False

    def __init__(self, matchups: Sequence[Matchup], states: Sequence[State]) -> None:
        if len({each.likeness for each in matchups}) > 1 or matchups[0].run_by_run:
            raise ValueError(f"these runs cannot share a batch. {'; '.join(matchups[0].run_by_run)}")
        self._matchups, self.states = matchups, list(states)
        federation, most = matchups[0].federation, {each.federation.most_attackers for each in matchups}
        self._shape = RoundShape(
            max(most), max(most) > 0 and (len(most) > 1 or federation.setting.n < federation.setting.clients)
        )
        self._constants: dict[Hashable, Any] = {}
        self._requests: dict[bool, list[Request]] = {}
        self._answers: dict[Request, Tensor] = {}
        self._recorder, self._recorded = replay.recorder_for(federation.device), {}
        # Only a round shows the shapes of the memories, and so what zeros must stand for them before it.
        later = self._tried(self.states[0], 0, True)[0]
        self._state = stacked([filled_out(state, later) for state in states])
        self.states = [of_run(self._state, place) for place in range(len(states))]

    def play(self, round: int) -> None:
        plans = any(each.plans_in(round) for each in self._matchups)
        first_time = plans not in self._requests
        if first_time:
            self._requests[plans] = self._tried(self.states[0], round, plans)[1]
        self._prepare(self._requests[plans], round)
        program = partial(self._play_all, plans)
        if self._recorder is None:
            program()
        elif first_time:
            self._recorder.warm_up(program)
        else:
            if plans not in self._recorded:
                self._recorded[plans] = self._recorder.recorded(program)
            self._recorded[plans]()

    def _tried(self, state: State, round: int, plans: bool) -> tuple[State, list[Request]]:
        """The first run's state after a trial round that changes nothing, and what that round asked for."""
        asked, shape = {}, replace(self._shape, may_plan=plans, commit=False)
        with fixed_shapes(self._constants):
            later = play_round(
                self._matchups[0], shape, state, PreparedDraws(asked, Moment.of(self._matchups[0], round))
            )
        return later, list(asked)

    def _prepare(self, requests: list[Request], round: int) -> None:
        moments = [Moment.of(each, round) for each in self._matchups]
        fresh = {
            each: answers(each, moments) for each in requests if not (each.lasting and each in self._answers)
        }
        # Copying waits for the round before, so the host draws first, while the card is still busy.
        for request, answer in fresh.items():
            if request in self._answers:
                self._answers[request].copy_(answer)
            else:
                self._answers[request] = answer.to(moments[0].federation.device)

    def _play_all(self, plans: bool) -> None:
        requests, shape = self._requests[plans], replace(self._shape, may_plan=plans)

        def play_one(state: State, own: list[Tensor]) -> State:
            return play_round(
                self._matchups[0], shape, state, PreparedDraws(dict(zip(requests, own, strict=True)))
            )

        with fixed_shapes(self._constants):
            later = torch.vmap(play_one)(self._state, [self._answers[each] for each in requests])
        tree_map(_overwrite, self._state, later)


def _overwrite(old: Tensor, new: Tensor) -> None:
    if new is not old:
        old.copy_(new)
