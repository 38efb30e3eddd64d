"""Rules that judge the updates on random sets of coordinates."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
import torch
from torch import Tensor

from ..core.arguments import PositiveInt, Range
from ..core.streams import Stream
from ..geometry.updates import Updates
from ..kernels import branching
from .base import Aggregate, Context, Rule, Selector, clip_factors

_LENGTH_BAND = (0.1, 3.0)
# Shares of signs are too coarse on fewer coordinates.
_FEWEST_SIGNS = 1000


def on_random_coordinates(updates: Updates, count: int, stream: Stream) -> Updates:
    """The updates on `count` of their true coordinates, or on all if there are no more."""
    whole = updates.span.whole
    if count >= (d := whole.rows.shape[1]):
        return updates if whole is updates.span else updates.on(whole)
    return updates.on(whole.restricted(stream.draw(_some_columns, whole.device, d, count)))


def _some_columns(stream: Stream, d: int, count: int) -> np.ndarray:
    return np.sort(stream.numpy().choice(d, count, replace=False, shuffle=False))


def _columns_by_group(stream: Stream, d: int, groups: int) -> np.ndarray:
    return np.concatenate([np.sort(group) for group in np.array_split(stream.numpy().permutation(d), groups)])


@dataclass(frozen=True)
class SignGuard(Rule, name="signguard"):
    """The mean, clipped to the median length, of the usual-length updates in the largest cluster by signs.

    Cost: nd
    Source: Xu et al., 2022
    Deployment: secret randomness
    """

    SELECTS = True
    SHUFFLES = True
    RUN_BY_RUN = "its mean shift runs until the clusters settle"

    fraction: Annotated[float, Range(gt=0, le=1)] = 0.1

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        count = max(_FEWEST_SIGNS, math.ceil(self.fraction * updates.span.whole.rows.shape[1]))
        clustered = _largest_cluster_of_signs(on_random_coordinates(updates, count, context.stream))
        lengths, typical = updates.lengths, updates.median(updates.lengths)
        usual = (lengths >= _LENGTH_BAND[0] * typical) & (lengths <= _LENGTH_BAND[1] * typical)
        kept = torch.where((usual & clustered).any(1, keepdim=True), usual & clustered, usual)
        return Aggregate(
            updates.combine(kept * clip_factors(lengths, typical) / kept.sum(1, keepdim=True)), kept
        )


def _largest_cluster_of_signs(updates: Updates) -> Tensor:
    # Sums of signs are whole numbers, and far quicker to take than counts of booleans.
    balance = updates.map_rows(lambda rows: rows.sign().sum(1))
    nonzero = updates.map_rows(lambda rows: rows.sign().abs_().sum(1))
    counts = torch.stack([nonzero + balance, updates.span.rows.shape[1] - nonzero, nonzero - balance], 2)
    points = counts / counts.amax(1, keepdim=True).clamp(min=1)
    gaps = torch.cdist(points, points, compute_mode="donot_use_mm_for_euclid_dist")
    bandwidths = gaps.kthvalue(max(1, updates.n // 2), 2).values.mean(1)
    # The margin keeps equal points in one cluster when the bandwidth is zero.
    return branching.largest_cluster(points, bandwidths + 1e-12)


@dataclass(frozen=True)
class GradientSplitting(Selector, name="split"):
    """Run F on each of `groups` random sets of coordinates; average the n − f updates nearest its outputs.

    Needs: n ≥ 2f + 1, and what F needs
    Cost: F on each group, and nd
    Source: Liu et al., 2023
    Deployment: secret randomness
    """

    SHUFFLES = True

    rule: Rule
    groups: PositiveInt = 10

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.rule.remembers or self.rule.needs_root_loss:
            raise ValueError(f"split cannot wrap {self.rule}, which judges only whole updates")

    def select(self, updates: Updates, context: Context) -> Tensor:
        # A search's sketch would misplace the edge of selection, which is where the best attack lies.
        span = updates.span.whole
        d, scores = span.rows.shape[1], 0 * updates.ones()
        groups = min(self.groups, d)
        for number, columns in enumerate(
            context.stream.draw(_columns_by_group, span.device, d, groups).tensor_split(groups)
        ):
            part = updates.on(span.restricted(columns))
            output = self.rule.apply(part, context.child(number).restricted(columns))
            scores = scores + part.distances_to(output.vector)
        return updates.lowest(scores, updates.count - context.f)

    def children(self) -> tuple[Rule, ...]:
        return (self.rule,)

    def fewest_updates(self, f: int) -> int:
        return max(2 * f + 1, self.rule.fewest_updates(f))
