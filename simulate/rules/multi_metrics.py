"""Multi-Metrics: three distances between the clients' models, weighed against each other."""

import math
from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from ..core.arguments import Range
from ..geometry.updates import Updates
from .base import Aggregate, Context, Rule
from .local_models import model_geometry

# A spread below this share of a measure's size is rounding, and the measure is then left out.
_ROUNDING = 1e-9


@dataclass(frozen=True)
class MultiMetrics(Rule, name="multi_metrics"):
    """The mean of the share `keep` of clients whose models are nearest the rest in angle, L1 and length.

    Needs: n ≥ 4
    Cost: n²d
    Source: Huang et al., 2023
    Deployment: the global model (`parameters=`)
    """

    SELECTS = True
    # The scores are whitened, so a far attacker can look ordinary.
    ROBUST = False
    RUN_BY_RUN = "its pseudo-inverse needs a solver that reports to the host"

    keep: Annotated[float, Range(gt=0, le=1)] = 0.3

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        lengths, angles = model_geometry(updates, context)
        measures = [
            angles.square().sum(2),
            _manhattan_sums(updates),
            (lengths[:, :, None] - lengths[:, None]).abs().sum(2),
        ]
        count = max(1, math.floor(self.keep * updates.n + _ROUNDING))
        kept = updates.lowest(_whitened_squares(torch.stack(measures, 2)), count)
        return Aggregate(updates.average(kept * updates.sizes), kept)

    def fewest_updates(self, f: int) -> int:
        return 4

    @property
    def sketchable(self) -> bool:
        return False


def _manhattan_sums(updates: Updates) -> Tensor:
    rows, places = updates.stored_rows()
    rows, (first, second) = rows.double(), torch.triu_indices(updates.n, updates.n, 1, device=rows.device)
    pairs = torch.stack([torch.pdist(rows[own], 1) for own in places])
    return (0 * updates.ones()).index_add_(1, first, pairs).index_add_(1, second, pairs)


def _whitened_squares(triples: Tensor) -> Tensor:
    """tᵀV⁻¹t, with V the covariance of the triples. A singular V gets its pseudo-inverse, in units of σ."""
    deviations = triples.std(1, correction=0, keepdim=True)
    scaled = torch.where(deviations > _ROUNDING * triples.amax(1, keepdim=True), triples / deviations, 0.0)
    centred = scaled - scaled.mean(1, keepdim=True)
    inverse = torch.linalg.pinv(centred.mT @ centred, rtol=_ROUNDING, hermitian=True)
    return (scaled @ inverse * scaled).sum(2)
