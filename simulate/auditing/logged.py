"""Auditing the table that a deployed server wrote, in which each round is already measured."""

import pandas as pd

from .findings import FINDINGS
from .result import Audit

NUMBERS = ("weight", "distance", "length", "direction", "progress", "persistence")
# The version comes last, so a row that has it is whole.
COLUMNS = ("round", "node", "name", *NUMBERS, "flags", "format")
LOG_FORMAT = 1
FLAG_SEPARATOR = " + "


def audit_log(log: pd.DataFrame, last: int | None = None) -> Audit:
    """Of all its rounds, or of the `last` so many. A node goes by its name, if it has one."""
    if missing := [name for name in COLUMNS if name not in log.columns]:
        raise ValueError(
            f"the table lacks the column {missing[0]!r}. Give it as RobustStrategy wrote it: with commas, "
            "and with the header in the first line."
        )
    log = log.reset_index(drop=True)
    # The server may be writing the last row just now.
    log = log.iloc[:-1] if len(log) and pd.isna(log["format"].iloc[-1]) else log
    if not len(log):
        raise ValueError("the table holds no round yet")
    versions = _numbers(log, "format", required=True)
    if (versions > LOG_FORMAT).any():
        raise ValueError("the table comes from a newer byzgame. Upgrade to read it.")
    rounds = pd.DataFrame({name: _numbers(log, name) for name in NUMBERS})
    rounds.insert(0, "round", _numbers(log, "round", required=True).astype(int))
    clients = log["name"].astype(object).fillna(nodes := log["node"].map(str)).map(str).str.strip()
    if (mangled := log["name"].isna() & ~nodes.str.fullmatch(r"\s*\d+\s*")).any():
        raise ValueError(
            f"the table has {nodes[mangled].iloc[0][:40]!r} for a node's id. A spreadsheet rounds long ids, "
            "so give the file as the server wrote it."
        )
    rounds.insert(1, "client", clients)
    # Flower counts from 1 again in a run that keeps no state, so rounds are told apart by their order.
    turn = (rounds["round"].diff() != 0).cumsum()
    weights = rounds["weight"]
    # As multiples of an equal weight and of the median distance, so that rounds can be compared.
    rounds["weight"] = weights * weights.groupby(turn).transform("count")
    rounds["distance"] /= rounds["distance"].groupby(turn).transform("median")
    rounds["rejected"] = (rounds["weight"] < 0.5).astype(float).where(weights.notna())
    flags = log["flags"].astype(object).fillna("").map(str)
    listed = {text: set(filter(None, map(str.strip, text.split("+")))) for text in flags.unique()}
    if unknown := set().union(*listed.values()) - FINDINGS.keys():
        raise ValueError(f"the table has the unknown flag {min(unknown)[:40]!r}")
    for finding in FINDINGS:
        rounds[finding] = flags.isin([text for text, found in listed.items() if finding in found])
    return Audit.of(rounds if last is None else rounds.loc[turn > turn.max() - last], [])


def _numbers(log: pd.DataFrame, column: str, required: bool = False) -> pd.Series:
    numbers = pd.Series(pd.to_numeric(log[column], errors="coerce"), dtype=float)
    if (wrong := numbers.isna() & (required | log[column].notna())).any():
        row = int(wrong.to_numpy().argmax())
        raise ValueError(f"row {row + 1} of the table has {str(log[column][row])[:40]!r} for its {column}")
    return numbers
