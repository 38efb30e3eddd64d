"""What each node did in each round, for a table on disk and for a dashboard."""

from collections import deque
from collections.abc import Callable, Hashable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from ...simulate.auditing.findings import FEWEST_CLIENTS, ROUNDS_AROUND, judged, median, usual_length
from ...simulate.auditing.logged import FLAG_SEPARATOR, NUMBERS
from ...simulate.auditing.measures import Inspector
from ..io.node_log import append_to_log, start_log

Callback = Callable[[int, dict[str, float]], object]


class Monitor:
    def __init__(self, log: Path | None, callback: Callback | None) -> None:
        self._log, self._callback = log, callback
        self._inspector, self._medians = Inspector(), deque[float](maxlen=ROUNDS_AROUND)
        if log:
            start_log(log)

    def state(self) -> dict[str, Any]:
        return {"progress": self._inspector.progress, "medians": list(self._medians)}

    def restore(self, state: Mapping[str, Any]) -> None:
        self._inspector = Inspector(state["progress"])
        self._medians = deque(state["medians"], ROUNDS_AROUND)

    def measured(
        self, nodes: list[int], rows: Tensor, outcome: tuple[Tensor, Tensor] | None, active: set[Hashable]
    ) -> pd.DataFrame:
        """A row for each valid reply. The `outcome` is the aggregate, and each update's weight in it."""
        columns: dict[str, Any] = dict.fromkeys(NUMBERS, np.nan) | {"flags": ""}
        if outcome:
            distances = [torch.linalg.vector_norm(row - outcome[0], dtype=torch.float64) for row in rows]
            columns |= {"weight": outcome[1][: len(rows)].numpy(), "distance": list(map(float, distances))}
        if len(rows) >= FEWEST_CLIENTS:
            measures = self._inspector.measured(nodes, rows)
            self._medians.append(median(measures["length"]))
            shown, findings = judged(measures, usual_length(measures["length"], self._medians))
            names, found = np.array(list(findings)), np.array(list(findings.values())).T
            columns |= shown | {"flags": [FLAG_SEPARATOR.join(names[own]) for own in found]}
        self._inspector.keep_only(active)
        return pd.DataFrame(columns, pd.Index(list(map(str, nodes)), name="node"))

    def report(
        self, server_round: int, valid: pd.DataFrame, faults: Mapping[int, str], names: Mapping[int, str]
    ) -> None:
        """`faults` has the finding for each node that gave no valid reply."""
        table = valid.reindex(pd.Index([*valid.index, *map(str, faults)], name="node")).reset_index()
        table["flags"] = [*valid["flags"], *faults.values()]
        table["name"] = [names.get(int(node)) for node in table["node"]]
        if self._log:
            append_to_log(self._log, table.assign(round=server_round))
        if self._callback:
            self._callback(server_round, _scalars(table))


def _scalars(table: pd.DataFrame) -> dict[str, float]:
    """Under keys that TensorBoard and MLflow group by their first part."""
    scalars, labels = {}, table["name"].astype(object).fillna(table["node"])
    for label, weight, distance, text in zip(
        labels, table["weight"], table["distance"], table["flags"], strict=True
    ):
        flags = text.split(FLAG_SEPARATOR) if text else []
        values = {"weight": weight, "distance": distance, "flags": len(flags)} | dict.fromkeys(flags, 1)
        scalars |= {f"{key}/{label}": float(value) for key, value in values.items() if np.isfinite(value)}
    return scalars
