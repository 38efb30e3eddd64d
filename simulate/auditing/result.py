"""An audit's result: who is flagged, and why."""

from collections.abc import Hashable
from dataclasses import dataclass

import pandas as pd

from .findings import FINDINGS, IMPLIED
from .page import audit_html

LIMITS = (
    "A flag is no proof of an attack. In simulated federations of honest clients with uneven data, up to "
    "6% of the clients were flagged. A careful attacker looks like an honest client and is not flagged."
)
_MEANINGS = {
    "weight": "Weight is its share of the aggregate, where 1 is an equal share.",
    "distance": "Distance is from the aggregate, as a multiple of the round's median.",
    "length": "Length is a multiple of the round's median.",
    "direction": "Direction is the cosine with the other clients.",
    "progress": "Progress is the cosine with the sum of the earlier rounds' median updates.",
    "persistence": "Persistence is near 1 if a client differs from the others in the same way each round, as "
    "an honest client with unusual data also does.",
    "rejected": "Rejected is how often robust rules gave it under half of an equal weight.",
}
_MEANS = ("weight", "persistence", "rejected")


@dataclass(frozen=True, eq=False, repr=False)
class Audit:
    """`clients` has a row for each client, and `rounds` one for each client in each round."""

    clients: pd.DataFrame
    rounds: pd.DataFrame
    notes: list[str]

    @classmethod
    def of(cls, rounds: pd.DataFrame, notes: list[str]) -> "Audit":
        groups, findings = rounds.groupby("client", sort=False), [name for name in FINDINGS if name in rounds]
        clients = groups.agg(
            {name: "mean" if name in _MEANS else "median" for name in _MEANINGS if name in rounds}
        )
        clients.insert(0, "rounds", groups.size())
        times, reasons = groups[findings].sum(), pd.DataFrame()
        for name in findings:
            share, fewest = FINDINGS[name]
            reasons[name] = (times[name] >= share * clients["rounds"] - 1e-9) & (times[name] >= fewest)
        for lesser, greater in IMPLIED:
            reasons[lesser] &= ~reasons[greater]
        lists = [list(reasons.columns[row]) for row in reasons.to_numpy()]
        return cls(clients.assign(reasons=pd.Series(lists, clients.index)), rounds, [*notes, LIMITS])

    @property
    def flagged(self) -> list[Hashable]:
        return self.clients.index[self.clients["reasons"].map(bool)].tolist()

    @property
    def headline(self) -> str:
        total = len(self.clients)
        return f"{len(self.flagged):,} of {total:,} client{'s' * (total != 1)} flagged."

    @property
    def legend(self) -> str:
        """What the columns of `clients` mean."""
        return " ".join(meaning for name, meaning in _MEANINGS.items() if name in self.clients)

    def __repr__(self) -> str:
        reasons = self.clients["reasons"].items()
        lines = (f"  Client {printable(name)}: {', '.join(found)}" for name, found in reasons if found)
        return "\n".join([self.headline, *lines])

    def _repr_html_(self) -> str:
        return audit_html(self.headline, self.clients, self.rounds, [self.legend, *self.notes])


def printable(name: Hashable) -> str:
    """A name comes from a file, and must not be able to steer the terminal."""
    return str(name) if str(name).isprintable() else repr(name)
