"""A group of clients: their batches, their gradients, and what they keep between rounds."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from ..models.closed_form import Views
from .algorithms import LocalWork, Momentum
from .federation import Federation

# Clients work in groups with about this many parameters in all, which bounds the scratch memory.
_PARAMETERS_AT_ONCE = 1 << 25


class Clients:
    """A range of a federation's members. The attackers among them apply the named `poisoning`, if any."""

    def __init__(self, federation: Federation, members: range, poisoning: str | None = None) -> None:
        self._federation, self._setting, self.poisoning = federation, federation.setting, poisoning
        self._first, self._algorithm = members.start, self._setting.client_algorithm
        first = self._algorithm.first_kept(federation.network.initial, self._setting.momentum)
        self.kept, self.remembers = first.repeat(len(members), 1), len(first) > 0
        self.started = np.zeros(len(members), dtype=bool)

    def updates(
        self,
        model: Tensor,
        members: np.ndarray,
        round: int,
        commit: bool = True,
        buffers: Views | None = None,
    ) -> Tensor:
        """A row for each member, valid until the next call. Without `commit`, they keep what they had."""
        size = max(1, _PARAMETERS_AT_ONCE // len(model))
        # Momentum is blended into the rows that all clients keep, which takes no scratch memory.
        blends = self._algorithm == Momentum() and self.remembers and commit and self.started.all()
        if len(members) <= size or (blends and len(members) == len(self.started)):
            return self._group_updates(model, members, round, commit, buffers)
        rows = model.new_empty(len(members), len(model))
        for start in range(0, len(members), size):
            group = slice(start, start + size)
            rows[group] = self._group_updates(model, members[group], round, commit, buffers)
        return rows

    def _group_updates(
        self, model: Tensor, members: np.ndarray, round: int, commit: bool, buffers: Views | None
    ) -> Tensor:
        gradients, setting = partial(self._gradients, members, round, buffers), self._setting
        in_place = commit and len(members) == len(self.started)
        kept, started = (self.kept, self.started) if in_place else self.state_of(members)
        blend = partial(gradients, model, 0, kept) if in_place else None
        work = LocalWork(model, gradients, kept, started, setting.learning_rate, setting.momentum, blend)
        sent, kept = self._algorithm.updates(work)
        if commit:
            self.keep(members, kept)
        return sent

    def state_of(self, members: np.ndarray) -> tuple[Tensor, np.ndarray]:
        """A copy of what these members keep, and whether each has taken part before."""
        places = members - self._first
        return self.kept[torch.as_tensor(places, device=self.kept.device)], self.started[places]

    def keep(self, members: np.ndarray, rows: Tensor) -> None:
        self.started[places := members - self._first] = True
        if rows is not self.kept:
            self.kept[torch.as_tensor(places, device=rows.device)] = rows

    def _gradients(
        self,
        members: np.ndarray,
        round: int,
        buffers: Views | None,
        models: Tensor,
        step: int,
        into: Tensor | None = None,
        keep: float = 0.0,
    ) -> Tensor:
        """Gradients with weight decay. Given rows to blend them `into`, no copy is made."""
        federation = self._federation
        rows = models.new_zeros(len(members), federation.parameters) if into is None else into
        batch = federation.batch(members, round, step, self.poisoning)
        keys = federation.keys(federation.stream.child("noise", round, step), members)
        federation.network.blend_gradients(models, *batch, rows, keep, buffers, keys)
        if self._setting.weight_decay:
            rows.add_(models, alpha=(1 - keep) * self._setting.weight_decay)
        return rows


def updates_together(
    groups: Sequence[Clients], models: Sequence[Tensor], members: Sequence[np.ndarray], round: int
) -> Sequence[Tensor]:
    """What `updates` gives for each group at its own model, from one pass over equally many members of each.

    The groups' federations share their setting, their resident data and a pure network.
    """
    first, count = groups[0]._federation, len(members[0])
    setting, runs = first.setting, list(zip(groups, members, strict=True))
    stack = torch.stack(list(models))[:, None].expand(-1, count, -1).reshape(len(groups) * count, -1)

    def gradients(models: Tensor, step: int, into: Tensor | None = None, keep: float = 0.0) -> Tensor:
        index = np.concatenate([group._federation.drawn(own, round, step) for group, own in runs])
        inputs, labels = first.data.samples_at(index)
        for (group, own), *batches in zip(runs, inputs.split(count), labels.split(count), strict=True):
            if group.poisoning:
                group._federation.poison(batches[0], batches[1], own, group.poisoning)
        rows = torch.zeros_like(stack) if into is None else into
        first.network.blend_gradients(models, inputs, labels, rows, keep)
        return rows.add_(models, alpha=(1 - keep) * setting.weight_decay) if setting.weight_decay else rows

    places = [own - group._first for group, own in runs]
    started = np.concatenate([group.started[own] for group, own in zip(groups, places, strict=True)])
    states = [group.kept for group in groups]
    # With no index, every client takes part, or none keeps anything.
    sampled = groups[0].remembers and count < len(groups[0].started)
    index = first.data.tensor(np.stack(places)) if sampled else None
    kept = _gathered(states, index) if groups[0].remembers else stack[:, :0]
    blend = partial(gradients, stack, 0, kept)
    work = LocalWork(stack, gradients, kept, started, setting.learning_rate, setting.momentum, blend)
    sent, kept = setting.client_algorithm.updates(work)
    if groups[0].remembers:
        _scatter(states, index, kept.split(count))
    for group, own in zip(groups, places, strict=True):
        group.started[own] = True
    return sent.split(count)


def _gathered(states: list[Tensor], index: Tensor | None) -> Tensor:
    if index is None:
        return torch.cat(states)
    rows = states[0].new_empty(*index.shape, states[0].shape[1])
    for state, places, own in zip(states, index, rows, strict=True):
        torch.index_select(state, 0, places, out=own)
    return rows.flatten(0, 1)


def _scatter(states: list[Tensor], index: Tensor | None, rows: Sequence[Tensor]) -> None:
    if index is None:
        torch._foreach_copy_(states, list(rows))
        return
    for state, places, own in zip(states, index, rows, strict=True):
        state.index_copy_(0, places, own)
