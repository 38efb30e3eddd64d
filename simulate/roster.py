"""The clients that a server knows: a small number for each, and when it was last there."""

from collections.abc import Hashable, Iterable

import numpy as np


class Roster:
    """A client's number is its place in `last_seen`. `rounds_of_strangers` counts those just past."""

    def __init__(self, last_seen: Iterable[tuple[Hashable, int]] = ()) -> None:
        self.last_seen, self.rounds_of_strangers = dict(last_seen), 0
        self.numbers = {client: number for number, client in enumerate(self.last_seen)}

    def enter(self, clients: list[Hashable], round: int) -> None:
        strangers = bool(self.numbers) and self.numbers.keys().isdisjoint(clients)
        self.rounds_of_strangers = self.rounds_of_strangers + 1 if strangers else 0
        for client in clients:
            self.numbers.setdefault(client, len(self.numbers))
            self.last_seen[client] = round

    def forget_before(self, round: int) -> np.ndarray | None:
        """Number the other clients anew, and return their old numbers. None if nobody was forgotten."""
        if min(self.last_seen.values(), default=round) >= round:
            return None
        self.last_seen = {client: seen for client, seen in self.last_seen.items() if seen >= round}
        kept = np.array([self.numbers[client] for client in self.last_seen], np.int64)
        self.numbers = {client: number for number, client in enumerate(self.last_seen)}
        return kept
