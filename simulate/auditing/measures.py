"""What an audit measures of each update, round after round."""

from collections.abc import Collection, Hashable, Sequence

import numpy as np
import torch
from torch import Tensor

from ..core.fixed import shared

# Two updates are copies if they are closer than this share of the usual distance between two.
COPIES = 1e-3
# Between rounds, each client is remembered by this many numbers.
_SKETCH = 2048

# A value for each update of a round, by the measure's name.
Measures = dict[str, np.ndarray]


class Inspector:
    """Follows one federation. `progress` is the sum of its rounds' median updates so far."""

    def __init__(self, progress: Tensor | None = None) -> None:
        self.progress = progress
        self._last_offsets: dict[Hashable, Tensor] = {}

    def measured(self, clients: Sequence[Hashable], rows: Tensor) -> Measures:
        lengths = torch.linalg.vector_norm(rows, dim=1, dtype=torch.float64)
        # Unit vectors give each client one vote on the direction, however long its update is.
        units = (rows / lengths.to(rows.dtype)[:, None]).nan_to_num_(0, 0, 0)
        total = units.sum(0)
        along, own = (units @ total).double(), units.square().sum(1).double()
        others = (float(total.square().sum()) - 2 * along + own).clamp(min=1e-12).sqrt()
        sketches = _sketched(units)
        measures = {
            "length": lengths,
            "direction": ((along - own) / others).clamp(-1, 1).where(own > 0, torch.nan),
            "progress": self._along_progress(units, rows).where(own > 0, torch.nan),
            "persistence": self._persistence(clients, sketches - sketches.mean(0)),
            "copy": _copies(sketches * lengths.nan_to_num(0, 0)[:, None]),
        }
        return {name: each.numpy() for name, each in measures.items()}

    def keep_only(self, clients: Collection[Hashable]) -> None:
        self._last_offsets = {each: own for each, own in self._last_offsets.items() if each in clients}

    def _along_progress(self, units: Tensor, rows: Tensor) -> Tensor:
        before = torch.zeros_like(units[0]).double() if self.progress is None else self.progress
        self.progress = before + rows.nanmedian(0).values.nan_to_num(0, 0, 0)
        return (units @ (before / before.norm()).to(units.dtype)).double()

    def _persistence(self, clients: Sequence[Hashable], offsets: Tensor) -> Tensor:
        """The cosine between how each client differs from the others now, and how it last did."""
        unknown = torch.full_like(offsets[0], torch.nan)
        before = torch.stack([self._last_offsets.get(each, unknown) for each in clients])
        self._last_offsets.update((each, own.clone()) for each, own in zip(clients, offsets, strict=True))
        return torch.cosine_similarity(before, offsets)


def _sketched(rows: Tensor) -> Tensor:
    """Sums of coordinates with fixed random signs, which keep distances and angles to a few per cent."""
    sketches = rows.new_zeros(len(rows), min(_SKETCH, rows.shape[1]), dtype=torch.float64)
    for block, signs in zip(rows.split(_SKETCH, 1), _signs(rows.shape[1]).split(_SKETCH), strict=True):
        sketches[:, : len(signs)] += block * signs
    return sketches


@shared(1)
def _signs(d: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng(0).choice(np.array([-1, 1], np.int8), d))


def _copies(points: Tensor) -> Tensor:
    distances = torch.cdist(points, points).fill_diagonal_(torch.nan)
    return (distances < COPIES * distances.nanmedian()).any(1)
