"""A server that applies one rule round after round."""

import logging
import math
import operator
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .attacks.scene import RootView
from .core.arrays import as_count, as_rows, as_tensor, as_vector, same_kind
from .core.state_dicts import StateDicts, holds_state_dicts
from .core.streams import Stream
from .geometry.class_roots import ClassRoots
from .geometry.updates import receive
from .rules import Context, Rule
from .rules.base import Memory, RootLoss, ServerModel
from .rules.step import ServerStep
from .rules.subsets import UNKNOWN_PIVOT, check_pivots, pivots


class Server:
    """Keeps what some rules carry between rounds: the last aggregate, and what they learnt of each client.

    The rule is told that up to `f` updates a round may be Byzantine: by default the most that it admits, and
    under half of the round. With no `seed`, a random rule draws from the operating system once each round's
    updates are in, as a deployed server should.
    """

    def __init__(
        self, rule: str | Rule | Callable[..., Any], *, f: int | None = None, seed: int | None = None
    ) -> None:
        self.rule, self.f = Rule.parse(rule), None if f is None else as_count(f, "f")
        self._seed, self._round = seed, 0
        self._previous: Tensor | None = None
        self._memory: Memory = {}
        self._numbers: dict[Hashable, int] = {}

    def aggregate(
        self,
        updates: Any,
        *,
        clients: Sequence[Hashable] | None = None,
        root: Any = None,
        root_loss: Callable[[Any], float] | None = None,
        sizes: Any = None,
        class_roots: Any = None,
        parameters: Any = None,
        shapes: Sequence[Sequence[int]] | None = None,
    ) -> Any:
        """One round, as `aggregate` describes it. `clients` holds each update's id; by default, its place."""
        if holds_state_dicts(updates):
            given = StateDicts(updates, "updates")
            flat = given.root_data(root, root_loss, class_roots) | given.model(parameters, shapes)
            vector = self.aggregate(given.rows, clients=clients, sizes=sizes, **flat)
            # A plain mean that was given no f suspects nobody, so it guesses no variances.
            f = self._f_among(len(given.rows)) if self.rule.robust else self.f or 0
            return given.restore_aggregate(vector, f)
        rows = as_rows(updates, "updates")
        n, d = rows.shape
        known, f = root_view(root, root_loss, class_roots, rows, updates), self._f_among(n)
        check_rules([self.rule], n, f, known)
        model = server_model(parameters, shapes, rows)
        if self._previous is not None and len(self._previous) != d:
            raise ValueError(
                f"these updates have {d} coordinates, and the last round's {len(self._previous)}"
            )
        if sizes is not None:
            sizes = as_vector(sizes, "sizes", n, rows.new_empty(0, dtype=torch.float64))
            if not (sizes > 0).all():
                raise ValueError("sizes must be positive")
        received = receive(rows, sizes, self._numbered(range(n) if clients is None else clients, n))
        self._check_pivots(n, by_place=clients is None)
        if received.n == 0:
            raise ValueError(f"all {n} updates hold NaN or infinity")
        context = Context(
            f=f,
            stream=Stream.from_seed(self._seed).child(self._round),
            previous=None if self._previous is None else self._previous.to(rows),
            memories=self._memory,
            numbers=self._numbers,
            names=list(self._numbers),
            round=self._round,
            model=model,
            **known._asdict(),
        )
        step = ServerStep(self.rule, received, context)
        self._previous, self._memory, self._round = step.aggregate.clone(), step.memories, self._round + 1
        return same_kind(step.aggregate, updates)

    def _f_among(self, n: int) -> int:
        return self.rule.default_f(n) if self.f is None else self.f

    def _check_pivots(self, n: int, by_place: bool) -> None:
        if by_place:
            check_pivots(self.rule, max(n, len(self._numbers)))
        for pivot in pivots(self.rule) - self._numbers.keys():
            logging.getLogger("byzgame").warning(UNKNOWN_PIVOT, pivot)

    def _numbered(self, clients: Sequence[Hashable], n: int) -> np.ndarray:
        ids = clients.tolist() if isinstance(clients, np.ndarray | Tensor) else list(clients)
        if not len(ids) == len(set(ids)) == n:
            raise ValueError(f"clients must hold {n} different ids, one for each update")
        return np.array([self._numbers.setdefault(client, len(self._numbers)) for client in ids])


def root_view(
    root: Any, root_loss: Callable[[Any], float] | None, class_roots: Any, rows: Tensor, given: Any
) -> RootView:
    """A user's root data, checked against the `rows` that were made from the `given` updates."""
    d, classes = rows.shape[1], None
    root = None if root is None else as_vector(root, "root", d, rows)
    if class_roots is not None:
        class_roots = as_tensor(class_roots, "class_roots").to(rows).contiguous()
        if class_roots.ndim != 2 or not len(class_roots) or class_roots.shape[1] != d:
            raise ValueError(
                f"class_roots must have a row of length {d} for each class, "
                f"not the shape {tuple(class_roots.shape)}"
            )
        if not class_roots.isfinite().all():
            raise ValueError("class_roots holds NaN or infinity. Leave out a class that the root data lack.")
        classes = ClassRoots(class_roots, root)
        root = classes.target
    return RootView(root, None if root_loss is None else one_at_a_time(root_loss, given), classes)


def server_model(parameters: Any, shapes: Sequence[Sequence[int]] | None, rows: Tensor) -> ServerModel:
    """A user's global model and the shapes of its tensors, checked against the updates."""
    d = rows.shape[1]
    try:
        sides = tuple(tuple(map(operator.index, shape)) for shape in (() if shapes is None else shapes))
    except TypeError:
        raise ValueError("shapes must list the shape of each tensor, such as [(10, 64), (10,)]") from None
    if shapes is not None and (sum(map(math.prod, sides)) != d or min(sum(sides, (0,))) < 0):
        raise ValueError(f"tensors of these shapes do not make up the updates' {d} coordinates")
    flat = None if parameters is None else as_vector(parameters, "parameters", d, rows)
    return ServerModel(flat, tuple(shape for shape in sides if math.prod(shape)))


def one_at_a_time(root_loss: Callable[[Any], float], like: Any) -> RootLoss:
    """A user's loss of one aggregate, given the user's kind of array, as a loss of many."""

    def losses(candidates: Tensor) -> Tensor:
        values = [float(root_loss(same_kind(row.clone(), like))) for row in candidates]
        return candidates.new_tensor(values, dtype=torch.float64).nan_to_num(torch.inf, torch.inf)

    return losses


def check_rules(rules: Iterable[Rule | None], n: int, f: int, known: RootView) -> None:
    for rule in filter(None, rules):
        rule.check(n, f)
        if rule.needs_root and known.root is None:
            raise ValueError(f"{rule} needs the server's own update from clean root data, and none was given")
        if rule.needs_root_loss and known.root_loss is None:
            raise ValueError(f"{rule} needs the model's loss on clean root data, and no root_loss was given")
        if rule.needs_class_roots and known.class_roots is None:
            raise ValueError(
                f"{rule} needs the server's own update on each class of its root data, "
                "and no class_roots were given"
            )
