"""The numbers that a user's rule logs in the real rounds of a run."""

import json
from collections.abc import Mapping

import numpy as np
import pandas as pd

from ..rules.base import Memory
from .federation import Federation

_PREFIX = "log."


class RuleLog:
    """By function, name and place in the rule, it keeps rows of a round, a client or −1, and a value."""

    def __init__(self, federation: Federation, checkpoint: Mapping[str, np.ndarray]) -> None:
        self._attackers = set(federation.ids[federation.honest :].tolist())
        self._rows = {
            key.removeprefix(_PREFIX): [checkpoint[key]] for key in checkpoint if key.startswith(_PREFIX)
        }

    def add(self, round: int, logged: Memory) -> None:
        for key, rows in logged.items():
            self._rows.setdefault(key, []).append(np.insert(rows.numpy(), 0, round, axis=1))

    def checkpoint(self) -> dict[str, np.ndarray]:
        return {_PREFIX + key: np.concatenate(rows) for key, rows in self._rows.items()}

    def table(self) -> pd.DataFrame | None:
        """Its values are plain Python ones, with None where a number is about no client."""
        rows = []
        for key, blocks in self._rows.items():
            function, name, _ = json.loads(key)
            for round, client, value in np.concatenate(blocks).tolist():
                who = (None, None) if client < 0 else (int(client), client in self._attackers)
                rows.append((int(round), function, name, *who, value))
        columns = ["round", "function", "name", "client", "byzantine", "value"]
        rows.sort(key=lambda row: row[:3])
        return pd.DataFrame(rows, columns=columns, dtype=object) if rows else None
