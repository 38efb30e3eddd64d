"""The public call, for rounds that are held in Python."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from ..core.arrays import as_rows
from ..core.state_dicts import StateDicts, holds_state_dicts
from .logged import audit_log
from .recorded import UNNAMED, NamedRound, audit_rounds
from .result import Audit


def audit(updates: Any, *, clients: Sequence[Hashable] | None = None) -> Audit:
    """Show which clients look wrong, as `byzgame audit` does. A careful attacker is not found.

    Args:
        updates: An array of rounds × clients × coordinates, or any iterable of rounds. A round is a matrix,
            a list of state dicts, or a dictionary from each client's name to its update. It may hold weights
            in place of updates. One matrix is one round. A DataFrame is the `log` of a `RobustStrategy`.
        clients: A name for each row of every round. Without names, clients go by their row numbers.

    Returns:
        An object that draws itself in a notebook. `flagged` lists the clients that look wrong. `clients` is a
        DataFrame with each one's measures and `reasons`, `rounds` is a DataFrame with each client in each
        round, and `notes` are sentences on the audit's limits.

    Examples:
        >>> import numpy as np
        >>> from byzgame.simulate import audit
        >>> rounds = np.random.default_rng(0).normal(1, 1, size=(5, 4, 200))
        >>> rounds[:, 2] *= -50
        >>> audit(rounds, clients=["bern", "cali", "kyiv", "lima"])
        1 of 4 clients flagged.
          Client kyiv: far too long, reversed
    """
    if isinstance(updates, pd.DataFrame):
        if clients is not None:
            raise ValueError("a server's table names its own clients, so leave out `clients`")
        return audit_log(updates)
    if isinstance(updates, str | os.PathLike):
        raise ValueError("audit takes arrays. Load the file first, or run `byzgame audit --updates FILE`.")
    if isinstance(updates, Mapping) or not isinstance(updates, Iterable):
        raise ValueError("updates must be an array or a list of rounds. Put a single round in a list.")
    one_round = isinstance(updates, np.ndarray | Tensor) and updates.ndim < 3
    notes: list[str] = []
    return audit_rounds(_named_rounds([updates] if one_round else updates, clients, notes), notes)


def _named_rounds(
    rounds: Iterable[Any], clients: Sequence[Hashable] | None, notes: list[str]
) -> Iterator[NamedRound]:
    """It adds to the `notes` once it meets a round with no names."""
    d = None
    for number, given in enumerate(rounds, 1):
        names, what = clients, f"round {number}"
        if isinstance(given, Mapping):
            names, given = list(given), list(given.values())
        rows = (StateDicts(given, what).rows if holds_state_dicts(given) else as_rows(given, what)).cpu()
        if rows.shape[1] != (d := d or rows.shape[1]):
            raise ValueError(f"{what} has {rows.shape[1]:,} coordinates, and round 1 has {d:,}")
        if names is None:
            names, notes[:] = range(len(rows)), [UNNAMED]
        names = names.tolist() if isinstance(names, np.ndarray | Tensor) else list(names)
        if not len(names) == len(set(names)) == len(rows):
            raise ValueError(f"clients must hold {len(rows)} different names, one for each row of {what}")
        yield names, rows
