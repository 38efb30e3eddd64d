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
_ONCE_IS_ENOUGH = ("not finite", "far too long")
_FINDINGS = (*_ONCE_IS_ENOUGH, "too long", "nearly zero", "reversed", "a copy of another")
# Between rounds, each client is remembered by this many numbers.
_SKETCH = 2048

NamedRound = tuple[Sequence[Hashable], Tensor]


def audit(rounds: Iterable[NamedRound]) -> pd.DataFrame:
    """A row for each client. It is flagged if it has any `reasons`."""
    tables, last_offsets = [], {}
    for names, rows in rounds:
        if len(rows) >= FEWEST_CLIENTS:
            tables.append(_one_round(names, rows, last_offsets))
        del rows
    if not tables:
        raise ValueError(f"an audit compares clients, so it needs a round of {FEWEST_CLIENTS} or more")
    clients = pd.concat(tables).groupby("client", sort=False)
    table = clients[["length", "direction"]].median().join(clients[["persistence", "rejected"]].mean())
    shares = clients[list(_FINDINGS)].mean()
    flagging = (shares >= OFTEN - 1e-9) | (shares > 0) & shares.columns.isin(_ONCE_IS_ENOUGH)
    flagging["too long"] &= ~flagging["far too long"]
    table.insert(0, "rounds", clients.size())
    return table.assign(reasons=[list(shares.columns[row]) for row in flagging.to_numpy()])


def _one_round(names: Sequence[Hashable], rows: Tensor, last_offsets: dict[Hashable, Tensor]) -> pd.DataFrame:
    lengths = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
    finite = lengths.isfinite()
    # Unit vectors give each client one vote on the direction, however long its update is.
    units = (rows / lengths.to(rows.dtype)[:, None]).nan_to_num_(0, 0, 0)
    total = units.sum(0)
    along, own = (units @ total).double(), units.square().sum(1).double()
    others = (float(total.square().sum()) - 2 * along + own).clamp(min=1e-12).sqrt()
    direction = ((along - own) / others).clamp(-1, 1).where(own > 0, torch.nan)
    length, sketches = lengths / lengths[finite].nanmedian(), _sketched(units)
    findings = (
        ~finite,
        finite & (length > HUGE),
        finite & (length > LONG) & (_deviations(length.log()) > FAR),
        length < SHORT,
        (direction < REVERSED) & (_deviations(direction) < -FAR),
        _copies(sketches * lengths.nan_to_num(0, 0)[:, None]) & finite & (length >= SHORT),
    )
    columns = {"length": length, "direction": direction, "rejected": _rejections(rows)}
    columns["persistence"] = _persistence(names, sketches - sketches.mean(0), last_offsets)
    columns |= dict(zip(_FINDINGS, findings, strict=True))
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
