"""Find the clients in recorded rounds whose updates look wrong. A careful attacker does not."""

from collections.abc import Hashable, Iterable, Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from .core.streams import Stream
from .geometry.updates import receive
from .rules import Rule
from .rules.base import Context
from .rules.step import ServerStep
from .training.inclusion import shares_of_weight

FEWEST_CLIENTS = 3
JUDGES = ("multi_krum", "trmean", "rfa")
# Lengths as multiples of the round's median. One huge update can wreck a run, so once is enough to flag it.
LONG, HUGE, SHORT = 5.0, 20.0, 0.01
# An update is reversed if its cosine with the others is below this, and far below the cosines that they have.
REVERSED = -0.3
# "Far" is this many robust standard deviations from the round's median.
FAR = 4.0
# Two updates are copies if they are closer than this share of the usual distance between two.
COPIES = 1e-3
# Most findings flag a client only if they hold in this share of its rounds.
OFTEN = 1 / 3
# Rows are weights if they usually lie within this share of their length from their median, and from the last.
WEIGHTS = 0.3
# Most clients sat a round out if its median length is under this share of that in the rounds around it.
IDLE, _ROUNDS_AROUND = 0.25, 7
_ONCE_IS_ENOUGH = ("not finite", "far too long")
_FINDINGS = (*_ONCE_IS_ENOUGH, "too long", "nearly zero", "reversed", "a copy of another")
# Between rounds, each client is remembered by this many numbers.
_SKETCH = 2048

NamedRound = tuple[Sequence[Hashable], Tensor]


def audit(rounds: Iterable[NamedRound]) -> pd.DataFrame:
    """A row for each client. It is flagged if it has any `reasons`.

    The table's `attrs["weights"]` says whether any round held weights, and not updates.
    """
    tables, last_offsets, centres, weights = [], {}, [], False
    for names, rows in rounds:
        if len(rows) >= FEWEST_CLIENTS:
            start, centres = _start_of(rows, centres)
            tables.append(_one_round(names, rows if start is None else start - rows, last_offsets))
            if start is not None and start is centres[0]:
                # How a client differs from its own round's median shows neither a direction nor idleness.
                tables[-1] = tables[-1].assign(direction=np.nan, reversed=False, shows_idleness=False)
            weights |= start is not None
        del rows
    if not tables:
        raise ValueError(f"an audit compares clients, so it needs a round of {FEWEST_CLIENTS} or more")
    clients = pd.concat(map(_judged, tables, _usual_lengths(tables))).groupby("client", sort=False)
    table = clients[["length", "direction"]].median().join(clients[["persistence", "rejected"]].mean())
    shares = clients[list(_FINDINGS)].mean()
    flagging = (shares >= OFTEN - 1e-9) | (shares > 0) & shares.columns.isin(_ONCE_IS_ENOUGH)
    flagging["too long"] &= ~flagging["far too long"]
    table.insert(0, "rounds", clients.size())
    table["reasons"] = pd.Series([list(shares.columns[row]) for row in flagging.to_numpy()], table.index)
    table.attrs["weights"] = weights
    return table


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


def _usual_lengths(tables: list[pd.DataFrame]) -> list[float]:
    """Each round's median length. In a round that most clients sat out, that would make the rest giants."""
    lengths = [table["length"][np.isfinite(table["length"])] for table in tables]
    medians = pd.Series(np.array([each.quantile(0.5, "lower") for each in lengths], float))
    around = medians.where(medians > 0).rolling(_ROUNDS_AROUND, min_periods=1, center=True).median()
    around = around.fillna(pd.Series([each[each > 0].median() for each in lengths], dtype=float))
    idle = (medians < IDLE * around) & (pd.Series([each.max() for each in lengths]) >= IDLE * around)
    return medians.mask(idle, around).tolist()


def _judged(table: pd.DataFrame, usual_length: float) -> pd.DataFrame:
    """The round's table with lengths as multiples of the usual one, and all the `_FINDINGS`."""
    finite, length = np.isfinite(table["length"]), table["length"] / usual_length
    findings = {
        "not finite": ~finite,
        "far too long": finite & (length > HUGE),
        "too long": finite & (length > LONG) & table["far longer"],
        "nearly zero": (length < SHORT) & table["shows_idleness"],
        "a copy of another": finite & (length >= SHORT) & table["copy"],
    }
    return table.assign(length=length, **findings)


def _one_round(names: Sequence[Hashable], rows: Tensor, last_offsets: dict[Hashable, Tensor]) -> pd.DataFrame:
    lengths = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
    # Unit vectors give each client one vote on the direction, however long its update is.
    units = (rows / lengths.to(rows.dtype)[:, None]).nan_to_num_(0, 0, 0)
    total = units.sum(0)
    along, own = (units @ total).double(), units.square().sum(1).double()
    others = (float(total.square().sum()) - 2 * along + own).clamp(min=1e-12).sqrt()
    direction = ((along - own) / others).clamp(-1, 1).where(own > 0, torch.nan)
    sketches = _sketched(units)
    columns = {
        "length": lengths,
        "direction": direction,
        "rejected": _rejections(rows),
        "far longer": _deviations(lengths.log()) > FAR,
        "reversed": (direction < REVERSED) & (_deviations(direction) < -FAR),
        "copy": _copies(sketches * lengths.nan_to_num(0, 0)[:, None]),
        "shows_idleness": torch.ones(len(rows), dtype=torch.bool),
    }
    columns["persistence"] = _persistence(names, sketches - sketches.mean(0), last_offsets)
    return pd.DataFrame({"client": list(names)} | {name: each.numpy() for name, each in columns.items()})


def _deviations(values: Tensor) -> Tensor:
    """Distances from the median, in units that are standard deviations for normal data."""
    offsets = values - values.nanmedian()
    return offsets / (1.4826 * offsets.abs().nanmedian())


def _sketched(rows: Tensor) -> Tensor:
    """Sums of coordinates with fixed random signs, which keep distances and angles to a few per cent."""
    signs = torch.from_numpy(np.random.default_rng(0).choice(np.array([-1, 1], np.float32), rows.shape[1]))
    sketches = rows.new_zeros(len(rows), min(_SKETCH, rows.shape[1]), dtype=torch.float64)
    for block, own_signs in zip(rows.split(_SKETCH, 1), signs.split(_SKETCH), strict=True):
        sketches[:, : len(own_signs)] += block * own_signs
    return sketches


def _copies(points: Tensor) -> Tensor:
    distances = torch.cdist(points, points).fill_diagonal_(torch.nan)
    return (distances < COPIES * distances.nanmedian()).any(1)


def _persistence(names: Sequence[Hashable], offsets: Tensor, last_offsets: dict[Hashable, Tensor]) -> Tensor:
    """The cosine between how each client differs from the others now, and how it did in its last round."""
    unknown = torch.full_like(offsets[0], torch.nan)
    before = torch.stack([last_offsets.get(name, unknown) for name in names])
    last_offsets.update((name, offset.clone()) for name, offset in zip(names, offsets, strict=True))
    return torch.cosine_similarity(before, offsets)


def _rejections(rows: Tensor) -> Tensor:
    """The share of the judges that give an update under half of an equal weight."""
    n, updates = len(rows), receive(rows, clients=np.arange(len(rows)))
    f, votes = max(1, updates.n // 5), []
    for rule in map(Rule.parse, JUDGES):
        if rule.fewest_updates(f) <= updates.n:
            shares = torch.zeros(n, dtype=torch.float64)
            step = ServerStep(rule, updates, Context(f + updates.dropped, Stream.from_seed(0)))
            shares[updates.clients] = shares_of_weight(step).double()
            votes.append((shares < 0.5 / n).double())
    return torch.stack(votes).mean(0) if votes else torch.full((n,), torch.nan)
