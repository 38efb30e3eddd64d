"""Auditing recorded rounds, which may hold weights in place of updates."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ..core.streams import Stream
from ..geometry.updates import receive
from ..rules import Context, Rule
from ..rules.step import ServerStep
from .findings import FEWEST_CLIENTS, ROUNDS_AROUND, judged, median, usual_length
from .measures import Inspector
from .result import Audit

JUDGES = ("multi_krum", "trmean", "rfa")
# Rows are weights if they usually lie within this share of their length from their median, and from the last.
WEIGHTS = 0.3
UNNAMED = "The recording names no clients, so each row number is taken to be the same client in every round."
TAKEN_FOR_WEIGHTS = (
    "The clients' rows nearly coincide, as weights do and updates seldom do. So each was judged by how it "
    "differs from the round before."
)

NamedRound = tuple[Sequence[Hashable], Tensor]


def audit_rounds(rounds: Iterable[NamedRound], notes: Sequence[str] = ()) -> Audit:
    """The `notes` say how the rounds were read."""
    inspector, seen, centres, weights = Inspector(), [], [], False
    for number, (names, rows) in enumerate(rounds, 1):
        if len(rows) >= FEWEST_CLIENTS:
            start, centres = _start_of(rows, centres)
            rows = rows if start is None else start - rows
            # How a client differs from its own round's median shows neither a direction nor idleness.
            own_median, weights = start is not None and start is centres[0], weights or start is not None
            labels = {"round": number, "client": list(names), "rejected": _rejections(rows)}
            seen.append((labels, inspector.measured(names, rows), own_median))
            inspector.progress = None if own_median else inspector.progress
        del rows
    if not seen:
        raise ValueError(f"an audit compares clients, so it needs a round of {FEWEST_CLIENTS} or more")
    medians, tables, reach = [median(measures["length"]) for _, measures, _ in seen], [], ROUNDS_AROUND // 2
    for place, (labels, measures, own_median) in enumerate(seen):
        usual = usual_length(measures["length"], medians[max(0, place - reach) : place + reach + 1])
        shown, findings = judged(measures, usual)
        unknown = {"direction": np.nan, "reversed": False, "nearly zero": False} if own_median else {}
        tables.append(pd.DataFrame(labels | shown | findings | unknown))
    return Audit.of(pd.concat(tables, ignore_index=True), [*notes, *[TAKEN_FOR_WEIGHTS] * weights])


def _start_of(rows: Tensor, last_centres: list[Tensor]) -> tuple[Tensor | None, list[Tensor]]:
    """The model that clients who send weights started from, and this round's median and mean.

    It is the centre of the last round that fits best. Without one, this round's median must stand in.
    """
    finite = rows[rows.isfinite().all(1)]
    if not len(finite):
        return None, last_centres
    # Of an even number of values, torch takes the lower middle one.
    median = (finite.median(0).values - finite.neg().median(0).values) / 2
    centres, near = [median, finite.mean(0)], WEIGHTS * median.double().norm()
    if not 0 < _distances(finite, median).median() < near:
        return None, centres
    if not last_centres:
        return median, centres
    start = min(last_centres, key=lambda centre: float(_distances(finite, centre).min()))
    return start if _distances(median[None], start) < near else None, centres


def _distances(rows: Tensor, point: Tensor) -> Tensor:
    return torch.linalg.vector_norm(rows - point, dim=1, dtype=torch.float64)


def _rejections(rows: Tensor) -> np.ndarray:
    """The share of the judges that give an update under half of an equal weight."""
    n, updates = len(rows), receive(rows, clients=np.arange(len(rows)))
    f, votes = max(1, updates.n // 5), []
    for rule in map(Rule.parse, JUDGES):
        if rule.fewest_updates(f) <= updates.n:
            shares = torch.zeros(n, dtype=torch.float64)
            step = ServerStep(rule, updates, Context(f + updates.dropped, Stream.from_seed(0)))
            shares[updates.clients] = step.shares.double()
            votes.append((shares < 0.5 / n).numpy())
    return np.mean(votes, 0) if votes else np.full(n, np.nan)
