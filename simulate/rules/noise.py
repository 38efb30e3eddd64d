"""Rules that clip the updates and add noise, to wash out what is left of a backdoor."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..core.arguments import NonNegativeFloat
from ..core.streams import normal_rows, row_form
from ..geometry.updates import Updates
from ..geometry.vectors import Vector
from .base import Aggregate, Context, Rule, clip_factors
from .local_models import model_geometry
from .ls import Radius

# BackFed's noise of 0.025, over its radius of 5.
_SIGMA_PER_RADIUS = 0.005


def _noise(updates: Updates, context: Context) -> Vector:
    """Standard normal noise. The rounds of a search share it, so that it does not decide between them."""
    whole = updates.span.whole
    return updates.span.vector(context.stream.draw(normal_rows, whole.device, 1, *row_form(whole.rows))[0])


@dataclass(frozen=True)
class WeakDP(Rule, name="weak_dp"):
    """The mean of the updates clipped to `radius`, plus N(0, sigma²) noise; sigma is radius/200 unless given.

    Needs: n ≥ 1; with the median radius, n ≥ 2f + 1
    Cost: nd
    Source: Sun et al., 2019
    Deployment: secret randomness
    """

    REVISION = 2
    ADDS_NOISE = True

    radius: Radius = "median"
    sigma: NonNegativeFloat | None = None

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        radius = updates.median(updates.lengths) if self.radius == "median" else self.radius
        mean = updates.combine(clip_factors(updates.lengths, radius) / updates.count)
        sigma = _SIGMA_PER_RADIUS * radius if self.sigma is None else self.sigma
        return Aggregate(
            mean + _noise(updates, context).scaled(sigma * torch.ones_like(updates.lengths[:, :1]))
        )

    def fewest_updates(self, f: int) -> int:
        return 2 * f + 1 if self.radius == "median" else 1


@dataclass(frozen=True)
class Flame(Rule, name="flame"):
    """The majority cluster of local models, clipped to the median length S, plus N(0, (noise · S)²) noise.

    Cost: n²d, and one call of HDBSCAN
    Source: Nguyen et al., 2022
    Deployment: the global model (`parameters=`), secret randomness
    """

    SELECTS = True
    ADDS_NOISE = True
    RUN_BY_RUN = "it clusters the updates with scikit-learn"

    noise: NonNegativeFloat = 0.001

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        kept = _majority_cluster(model_geometry(updates, context)[1])
        typical = updates.median(updates.lengths)
        mean = updates.combine(kept * clip_factors(updates.lengths, typical) / kept.sum(1, keepdim=True))
        return Aggregate(mean + _noise(updates, context).scaled(self.noise * typical), kept)

    @property
    def sketchable(self) -> bool:
        return False


def _majority_cluster(distances: Tensor) -> Tensor:
    from sklearn import config_context  # Slow to import, and only needed here.
    from sklearn.cluster import HDBSCAN

    if (n := distances.shape[1]) < 3:
        return torch.ones_like(distances[:, 0], dtype=torch.bool)
    options: dict[str, Any] = {"metric": "precomputed", "allow_single_cluster": True, "copy": True}
    clusterer = HDBSCAN(n // 2 + 1, min_samples=1, **options)
    with config_context(skip_parameter_validation=True):
        labels = np.stack([clusterer.fit_predict(each) for each in distances.cpu().numpy()])
    return torch.as_tensor(labels >= 0, device=distances.device)
