"""The attack and the rule of many runs in one pass.

Runs that differ only in their seeds are stacked, and `torch.vmap` gives the code of one run a leading axis
of runs. So each rule and attack is written once. Whatever is a seed's own and is no tensor, such as a random
draw, raises `RunsDiffer` when it is asked for, and the runs then go one by one.
"""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from ..attacks import Memory
from ..attacks.base import Forgery
from ..attacks.scene import RootView, Round, Scene
from ..core.stacking import RunsDiffer, across_runs, holds
from ..core.streams import Stream
from ..geometry.class_roots import ClassRoots
from ..geometry.updates import finite
from .exchange import Exchange, Served
from .foresight import Foresight, foresee_together
from .run import Training

# An operation under vmap costs the host about as much as two plain ones.
_FEWEST_RUNS = 3
_SEATING = ("order", "client_in", "source", "beside_the_mean", "sizes")

# The tensors of a run, by what they belong to and then by name.
Tensors = dict[str, Memory]


def finish_together(runs: Sequence[Training], members: Sequence[np.ndarray], rows: Sequence[Tensor]) -> None:
    """Finish the same round of each run, given its members and their clean updates."""
    stacks: dict[Hashable, list[tuple[Training, Round, Tensors]]] = defaultdict(list)
    for run, own_members, own_rows in zip(runs, members, rows, strict=True):
        round = run.begin_round(own_members, own_rows)
        tensors = _tensors_of(run, round)
        stacks[_likeness(run, round, tensors)].append((run, round, tensors))
    for stack in stacks.values():
        own_runs, rounds, tensors = zip(*stack, strict=True)
        done = _played(own_runs[0].exchange, rounds, tensors) if len(stack) >= _FEWEST_RUNS else None
        for place, (run, round) in enumerate(zip(own_runs, rounds, strict=True)):
            own = done[place] if done else None
            run.end_round(round, own if isinstance(own, Served) else run.play(round, own))


def _likeness(run: Training, round: Round, tensors: Tensors) -> Hashable:
    """Runs are stacked if this is equal. A backdoor's view and a sample of the clients are a run's own."""
    if round.backdoor or not round.seating or not run.federation.network.pure:
        return run
    shapes = tuple((part, key, each.shape) for part, own in tensors.items() for key, each in own.items())
    return run.federation.setting, run.exchange, run.round, shapes


def _tensors_of(run: Training, round: Round) -> Tensors:
    known = {"honest": round.honest, "own": round.own, "previous": round.previous}
    parts = {
        "round": known | {"model": round.server_model.parameters},
        "seating": {key: getattr(round.seating, key, None) for key in _SEATING},
        "root": _root_tensors(RootView(round.root, None, round.class_roots)),
        "guess": _root_tensors(round.root_guess or RootView()),
        "attack": run.memories["attack"],
        "rule": run.memories["rule"],
    }
    return {part: _present(own) for part, own in parts.items()}


def _present(tensors: dict[str, Any]) -> Memory:
    return {key: each for key, each in tensors.items() if each is not None}


def _root_tensors(view: RootView) -> dict[str, Tensor | None]:
    roots = view.class_roots
    return {"root": view.root, "classes": roots and roots.rows, "target": roots and roots.target}


def _root_view(tensors: Memory) -> RootView:
    roots = ClassRoots(tensors["classes"], tensors["target"]) if "classes" in tensors else None
    return RootView(tensors.get("root"), _differs, roots)


def _played(
    exchange: Exchange, rounds: Sequence[Round], tensors: Sequence[Tensors]
) -> list[Served | Forgery] | None:
    """Each run's outcome. If only the attack could be stacked, its forgery; and None if it could not."""
    stacks = {
        part: {key: torch.stack([each[part][key] for each in tensors]) for key in own}
        for part, own in tensors[0].items()
    }
    with _unless_runs_differ(), warnings.catch_warnings():
        # torch loops over the runs for the few operations that it cannot stack, and would warn of each.
        warnings.filterwarnings("ignore", "There is a performance drop")
        done = torch.vmap(lambda own: _play(exchange, rounds, own))(stacks)
        return [
            _result(
                round, {part: {key: each[run] for key, each in own.items()} for part, own in done.items()}
            )
            for run, round in enumerate(rounds)
        ]
    return None


def _play(exchange: Exchange, rounds: Sequence[Round], own: Tensors) -> Tensors:
    first, known = rounds[0], own["round"]
    assert first.seating
    round = replace(
        first,
        honest=known["honest"],
        own=known["own"],
        poisoned=dict.fromkeys(first.poisoned, known["own"]),
        previous=known.get("previous"),
        clients=None,
        sizes=None,
        seating=first.seating._replace(**own["seating"]),
        model=first.model and _ViewOfStack([each.model for each in rounds]),  # pyright: ignore[reportArgumentType]
        server_model=first.server_model._replace(parameters=known["model"]),
        root_guess=first.root_guess and _root_view(own["guess"]),
        **_root_view(own["root"])._asdict(),
    )
    h, memory = first.seating.h, exchange.known_to_attackers(own["rule"])
    scene = _SceneOfStack(round, h, exchange.f, _NoDraws(()), memory)
    if not holds(finite(scene.honest.spread)):
        raise RunsDiffer
    forgery = exchange.forge(scene, own["attack"])
    with _unless_runs_differ():
        outcome = exchange.serve(scene, forgery, own["rule"])
        served = _present({"aggregate": outcome.aggregate, "shares": outcome.shares})
        return {"attack": forgery.memory, "rule": outcome.rule_memory, "served": served}
    return {"attack": forgery.memory, "forged": _present({"weights": forgery.weights, "rows": forgery.rows})}


def _result(round: Round, done: Tensors) -> Served | Forgery:
    if "forged" in done:
        return Forgery(**done["forged"], memory=done["attack"])
    assert round.seating
    return Served(done["attack"], done["rule"], 0, senders=round.seating.clients, **done["served"])


@contextmanager
def _unless_runs_differ() -> Any:
    """vmap raises a RuntimeError for code that reads a tensor. A real fault is raised again run by run."""
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except (RunsDiffer, RuntimeError):
        pass


def _differs(*_: Any) -> NoReturn:
    raise RunsDiffer


class _NoDraws(Stream):
    def child(self, *purpose: int | str) -> Stream:
        return self

    def _key(self, size: int) -> int:
        raise RunsDiffer


class _NoIds(dict[int, int]):
    get = __getitem__ = _differs


class _SceneOfStack(Scene):
    _honest_ids = _NoIds()  # pyright: ignore[reportAssignmentType]

    @property
    def clients(self) -> np.ndarray:
        raise RunsDiffer


@dataclass(frozen=True)
class _ViewOfStack:
    views: list[Foresight]

    parameters = property(_differs)
    loss = _differs

    @property
    def horizon(self) -> int:
        return self.views[0].horizon

    def foresee(self, mean: Tensor, bias: Tensor, horizon: int) -> Tensor:
        return across_runs(lambda *stacks: foresee_together(self.views, *stacks, horizon=horizon), mean, bias)
