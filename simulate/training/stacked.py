"""The attack and the rule of many runs in one pass."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from .run import Training


def finish_together(runs: Sequence[Training], members: Sequence[np.ndarray], rows: Sequence[Tensor]) -> None:
    """Finish the same round of each run, given its members and their clean updates."""
    for run, own_members, own_rows in zip(runs, members, rows, strict=True):
        run.finish_round(own_members, own_rows)
