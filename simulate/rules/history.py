"""A filter on how the clients have differed from each other over many rounds."""

from dataclasses import dataclass
from typing import Annotated

import torch
from torch import Tensor

from ..core.arguments import Range
from ..geometry.updates import Updates
from ..kernels import branching
from .base import Aggregate, Context, Memory, Rule, typical_distance
from .newcomers import earned_trust

# An update counts as at most this far from another, in typical squared distances. Beyond it, it is shut out.
_FURTHEST = 1e4
# An update this far from most others is plain to see in its own round. It is judged there, and not
# remembered: the filter has only so much weight to take away, and would spend it on that client for long.
_FAR = 16.0


@dataclass(frozen=True)
class HistoryFilter(Rule, name="history_filter"):
    """CAF's weights, from running means of the squared distances between clients; `keep` is the past's share.

    Cost: n²d + fn³, and two numbers kept for each pair of clients
    Source: ours, after CAF (Allouah et al., 2025) and SafeguardSGD (Allen-Zhu et al., 2021)
    Deployment: stable client ids (`clients=`), one `Server` for all rounds
    """

    REVISION = 3
    SERVER_INPUTS = ("ids",)
    REMEMBERS_BATCHES = True
    CLIENT_AXES = (("distances", (1, 2)), ("meetings", (0, 1)))

    keep: Annotated[float, Range(ge=0, le=1)] = 0.95

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        (past, newest, meetings), present = self._past(updates, context), updates.once(_relative_distances)
        shares = branching.filtered_shares(
            _gram(updates, past.lerp(present, newest)), context.f, context.most_f, updates.ones()
        )
        apart = updates.once(_from_most_others)
        shut_out = (apart >= _FURTHEST) | (apart > _FAR) & updates.lowest(-apart, context.f)
        trust = earned_trust(updates, meetings.diagonal())
        return Aggregate(updates.average(torch.where(shut_out, 0.0, (shares + 1e-300) * trust)))

    def remember(self, updates: Updates, context: Context) -> Memory:
        (past, newest, _), present = self._past(updates, context), updates.once(_relative_distances)
        far = updates.once(_from_most_others) > _FAR
        # A pair with a far update moves no further apart than it was, or than a typical pair is.
        noted = torch.where(far[:, :, None] | far[:, None], present.minimum(past.clamp(min=1)), present)
        (distances, meetings), met = _stored(updates, context), updates.ones()[0].outer(updates.ones()[0])
        history = past.lerp(noted, newest * met)
        if _everyone_in_order(updates, meetings):
            return {"distances": history, "meetings": meetings + met}
        pairs, known = _pairs(updates, meetings).flatten(), meetings.shape
        distances = (
            distances.expand(updates.batch, -1, -1)
            .flatten(1)
            .scatter(1, pairs.expand(updates.batch, -1), history.flatten(1))
        )
        meetings = meetings.flatten().index_add(0, pairs, met.flatten())
        return {"distances": distances.unflatten(1, known), "meetings": meetings.view(known)}

    def _past(self, updates: Updates, context: Context) -> tuple[Tensor, Tensor, Tensor]:
        """The running means, this round's share in them, and each pair's earlier meetings.

        A pair that has seldom met has a plain mean.
        """
        distances, meetings = _stored(updates, context)
        if not _everyone_in_order(updates, meetings):
            pairs = _pairs(updates, meetings)
            distances, meetings = distances.flatten(1)[:, pairs], meetings.flatten()[pairs]
        return distances, (meetings + 1).reciprocal().clamp(min=1 - self.keep), meetings


def _everyone_in_order(updates: Updates, meetings: Tensor) -> bool:
    return updates.senders.ids is None and len(meetings) == updates.n


def _pairs(updates: Updates, meetings: Tensor) -> Tensor:
    """Where each two of the round's clients lie in a flattened matrix of all the pairs."""
    return updates.clients[:, None] * len(meetings) + updates.clients


def _stored(updates: Updates, context: Context) -> tuple[Tensor, Tensor]:
    """Each pair's running mean and how often it has met, with zeros for the clients that are new."""
    memory, known = context.memory, updates.population
    if not memory:
        nothing = torch.zeros(1, known, known, dtype=torch.float64, device=updates.span.device)
        return nothing, nothing[0]
    distances, meetings = memory["distances"], memory["meetings"]
    if (new := known - meetings.shape[0]) > 0:
        distances, meetings = (
            torch.constant_pad_nd(each, (0, new, 0, new)) for each in (distances, meetings)
        )
    return distances, meetings


def _relative_distances(updates: Updates) -> Tensor:
    """Squared distances in units of the round's typical one, so that early rounds do not outweigh late."""
    relative = updates.distances / typical_distance(updates)[:, None, None]
    return relative.nan_to_num(0).clamp(max=_FURTHEST).contiguous()


def _from_most_others(updates: Updates) -> Tensor:
    return _lower_median(updates, updates.once(_relative_distances))[:, :, 0]


def _lower_median(updates: Updates, values: Tensor) -> Tensor:
    return updates.ranked(values, (updates.count - 1) // 2)


def _gram(updates: Updates, distances: Tensor) -> Tensor:
    """Inner products about the most central client, with no client less noisy than the typical one.

    Attackers who add no noise of their own could otherwise spend the whole allowance for noise on a bias.
    """
    usual = _lower_median(updates, distances)[:, :, 0]
    to_centre = distances.take_along_dim(updates.of_present(usual, torch.inf).argmin(1)[:, None, None], 2)
    missing_noise = (_lower_median(updates, usual) - usual).clamp(min=0)
    return (to_centre + to_centre.mT - distances) / 2 + missing_noise.diag_embed()
