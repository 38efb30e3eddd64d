"""Several labels for each sample. Each set of labels that occurs has a number, which a batch carries."""

from typing import Any

import numpy as np
import torch
from torch import Tensor


class LabelSets:
    """`table` is sets × labels, and true where a set has a label.

    Its second half mirrors the first, so that reversing the sets' numbers flips every label.
    """

    def __init__(self, distinct: np.ndarray) -> None:
        self.table = np.concatenate([distinct, ~distinct[::-1]])
        self._placed: dict[torch.device, Tensor] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_placed": {}}

    @classmethod
    def numbered(cls, marks: np.ndarray) -> tuple["LabelSets", np.ndarray]:
        """The sets in samples × labels truth values, and the number of each sample's set."""
        _, first, numbers = np.unique(np.packbits(marks, 1), axis=0, return_index=True, return_inverse=True)
        return cls(marks[first]), numbers.ravel()

    def marks(self, numbers: Tensor) -> Tensor:
        """These sets' rows of the table, in a new last axis."""
        if numbers.device not in self._placed:
            self._placed[numbers.device] = torch.as_tensor(self.table, device=numbers.device)
        return self._placed[numbers.device][numbers]

    def numbers(self, marks: Tensor) -> Tensor:
        """The reverse of `marks`."""
        table = self.marks(torch.arange(len(self.table), device=marks.device)).to(marks.dtype)
        distances, numbers = torch.cdist(marks, table, p=1).min(1)
        if distances.any():
            raise ValueError("these labels are not those of any sample")
        return numbers

    def rarest(self, numbers: np.ndarray) -> np.ndarray:
        """Each sample's label that the fewest of these samples have. With none, it is one past the last."""
        counts = np.bincount(numbers, minlength=len(self.table)) @ self.table
        rarest = np.where(self.table, counts, np.inf).argmin(1)
        return np.where(self.table.any(1), rarest, len(counts))[numbers]
