"""Which rounds a deployed server records, and under which numbers."""

import math
from logging import getLogger
from pathlib import Path

from torch import Tensor

from ...simulate.core.arrays import as_count
from ..io.recorder import continue_recording, record_round


class RoundRecorder:
    """It counts rounds itself, since Flower's numbers begin again with each `start`."""

    def __init__(self, folder: Path | None, every: int) -> None:
        if as_count(every, "record_every", math.inf) < 1:
            raise ValueError("record_every must be at least 1")
        self._folder, self._every = folder, every
        self.rounds, self._coordinates = continue_recording(folder) if folder else (0, None)

    def check(self, coordinates: int) -> None:
        if self._coordinates not in (None, coordinates):
            raise ValueError(
                f"{self._folder} holds rounds of {self._coordinates:,} coordinates, and this model has "
                f"{coordinates:,}. Record in a new or empty folder."
            )

    def add(self, rows: Tensor, clients: list[str]) -> None:
        """Record the round that was counted last, if it is due."""
        if self._folder is None or (self.rounds - 1) % self._every or len(rows) < 2:
            return
        try:
            record_round(self._folder, self.rounds, rows, clients)
        except OSError as error:
            getLogger("flwr").warning("aggregate_train: this round was not recorded: %s", error)
