"""FoolsGold: clients whose histories point the same way are taken for one attacker."""

from dataclasses import dataclass

import torch
from torch import Tensor

from ..geometry.updates import Updates
from ..geometry.vectors import Span, Vector
from .base import Aggregate, Context, Memory, Rule, clip_factors
from .newcomers import earned_trust

# Cosines from float32 updates are no surer than this, so a client this like another is its copy.
_COPY = 1e-6
# A history gains at most this many median lengths in a round. A longer update would stay its direction.
_LONGEST = 3.0


@dataclass(frozen=True)
class FoolsGold(Rule, name="foolsgold"):
    """A mean whose weights fall with the largest cosine between a client's summed history and another's.

    Cost: n²d, and d numbers kept for each client
    Source: Fung et al., 2020
    Deployment: stable client ids (`clients=`), one `Server` for all rounds
    """

    REVISION = 3
    SERVER_INPUTS = ("ids",)
    # Attackers that differ from each other are averaged in, however long their updates.
    ROBUST = False
    CLIENT_AXES = (("sums", (0,)), ("appearances", (0,)))

    def apply(self, updates: Updates, context: Context) -> Aggregate:
        gram = _history_gram(updates, context)
        lengths = gram.diagonal(dim1=1, dim2=2).clamp(min=0).sqrt()
        cosines = (gram / lengths[:, :, None] / lengths[:, None]).nan_to_num(0, 0, 0)
        cosines.diagonal(dim1=1, dim2=2).zero_()
        cosines = updates.of_present(cosines)
        # A client is pardoned for resembling one that resembles somebody else more.
        closest = cosines.amax(2)
        pardon = (closest[:, :, None] / closest[:, None]).nan_to_num(1, 1).clamp(max=1)
        novelty = 1 - (cosines * pardon).amax(2)
        novelty = updates.of_present(torch.where(novelty > _COPY, novelty, 0.0))
        # A short history looks novel, so a newcomer must not set the standard for the others.
        trust = earned_trust(updates, _rounds(updates, context).index_select(0, updates.clients))
        top = novelty.where(trust == 1, 0.0).amax(1, keepdim=True)
        relative = torch.where(top > 0, novelty / top, 1.0).clamp(max=1)
        return Aggregate(updates.average((relative.logit() + 0.5).clamp(0, 1) * trust))

    def remember(self, updates: Updates, context: Context) -> Memory:
        rows = Vector(updates.span, _entries(updates)[0]).values
        sums = _padded(context.memory.get("sums", rows[:0]).to(rows), updates)
        # Overflow is held at the largest number, so that one client cannot turn the cosines into NaN.
        sums = sums.index_add(0, updates.clients, rows).nan_to_num_()
        return {
            "sums": sums,
            "appearances": _rounds(updates, context).index_add(0, updates.clients, updates.ones()[0]),
        }

    def fewest_updates(self, f: int) -> int:
        return 1


def _entries(updates: Updates) -> Tensor:
    """What this round adds to each history, as weights on the span."""
    factors = clip_factors(updates.lengths, _LONGEST * updates.median(updates.lengths))
    return updates.of_present(factors)[:, :, None] * updates.weights


def _padded(sums: Tensor, updates: Updates) -> Tensor:
    """The sums, with rows of zeros for the clients that are new."""
    missing = updates.population - len(sums)
    return torch.nn.functional.pad(sums, (0, 0, 0, missing)) if missing > 0 else sums


def _rounds(updates: Updates, context: Context) -> Tensor:
    """How many earlier rounds each client took part in."""
    return _padded(context.memory.get("appearances", updates.ones()[0, :0])[:, None], updates)[:, 0]


def _history_gram(updates: Updates, context: Context) -> Tensor:
    """Inner products of the clients' summed updates, this round's included."""
    span, sums = updates.span.whole, context.memory.get("sums")
    if sums is None:
        weights = span.lift(_entries(updates))
        return weights @ span.gram @ weights.mT
    past = _padded(sums.to(span.rows), updates)[updates.clients]
    joint = Span(span.rows, torch.cat([span.extra, past]), centre=torch.zeros_like(past[0]))
    own = joint.identity[: updates.n, : updates.n].expand(updates.batch, -1, -1)
    weights = torch.cat([_entries(updates), own], 2)
    return weights @ joint.gram[:-1, :-1] @ weights.mT
