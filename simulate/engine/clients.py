"""The clients' part of a round: their batches, their gradients, and what they keep."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..core.fixed import shapes_are_fixed
from ..data.poisoning import Poisoning
from ..models.closed_form import Views
from ..training.algorithms import LocalWork, Momentum, Trainer
from ..training.federation import Federation
from .draws import Draws, Moment
from .one_by_one import OneByOne
from .state import Kept

# Clients work in slices with about this many parameters in all, which bounds the scratch memory.
_PARAMETERS_AT_ONCE = 1 << 25

# Changes the batches of a slice of a cohort, at a local step.
Tampering = Callable[[Tensor, Tensor, slice, int], tuple[Tensor, Tensor]]


class Cohort(NamedTuple):
    """So many members of one of the federation's groups: those who take part, then any others."""

    group: str
    size: int

    def members(self, moment: Moment) -> np.ndarray:
        group = moment.federation.groups[self.group]
        if self.group == "clients":
            return moment.members
        if self.group != "attackers":
            return np.arange(group.start, group.stop)
        present = moment.members[moment.members >= group.start]
        return np.concatenate([present, np.setdiff1d(group, present)])[: self.size]


@dataclass(frozen=True, eq=False)
class Clients:
    """Members at work on one round's model. Unless they `commit`, they keep what they had before it.

    In a batch, `federation` is the first run's, and serves only for what all the runs share.
    """

    federation: Federation
    draws: Draws
    model: Tensor
    buffers: Views
    commit: bool = True

    def updates(
        self, cohort: Cohort, kept: Kept, tampering: Tampering | None = None, mask: Tensor | None = None
    ) -> tuple[Tensor, Kept]:
        """A row for each member, and what the group keeps now. `mask` multiplies each gradient.

        The group's rows are overwritten, since a copy could double the memory of a run.
        """
        setting = self.federation.setting
        everyone = cohort.size == len(kept.started) and cohort.group != "attackers"
        places = slice(None) if everyone else self.draws(_places_in_group, cohort)
        started, rate = kept.started[places], self.draws(learning_rate)
        remembers, plain = kept.rows.shape[1] > 0, not shapes_are_fixed() and mask is None
        # Momentum can be blended into the rows that all clients keep, which takes no scratch memory.
        blends = plain and everyone and self.commit and remembers and setting.client_algorithm == Momentum()
        size = cohort.size if blends and started.all() else max(1, _PARAMETERS_AT_ONCE // len(self.model))
        rows = self.model.new_empty(cohort.size if size < cohort.size else 0, len(self.model))
        for part in (slice(start, start + size) for start in range(0, cohort.size, size)):
            own = part if isinstance(places, slice) else places[part]
            gradients, before = partial(self._gradients, cohort, part, tampering, mask), kept.rows[own]
            blend = partial(gradients, self.model, 0, before) if blends else None
            descend = partial(self._descended, cohort, part, rate) if plain and not tampering else None
            one_by_one = partial(self._one_by_one, cohort, part, tampering, mask)
            work = LocalWork(
                self.model,
                gradients,
                before,
                started[part],
                rate,
                setting.momentum,
                blend,
                descend,
                one_by_one,
            )
            sent, after = setting.client_algorithm.updates(work)
            if self.commit and remembers and after is not before:
                kept.rows[own] = after
            if size < cohort.size:
                rows[part] = sent
            else:
                rows = sent
        if not (self.commit and remembers):
            return rows, kept
        if isinstance(places, slice):
            return rows, Kept(kept.rows, torch.ones_like(started))
        return rows, Kept(kept.rows, kept.started.scatter(0, places, True))

    def poisoning(self, cohort: Cohort, name: str | None) -> Tampering | None:
        """The named poisoning, for the attackers among the cohort."""
        if name is None:
            return None

        def poisoned(inputs: Tensor, labels: Tensor, part: slice, step: int) -> tuple[Tensor, Tensor]:
            attacks, clean = self.draws(_attacking, cohort)[part], (inputs, labels)
            changed = Poisoning.parse(name).apply(inputs, labels, self.federation.task)
            inputs, labels = (
                new if new is old else new.where(attacks.view(-1, *[1] * (old.ndim - 1)), old)
                for new, old in zip(changed, clean, strict=True)
            )
            return inputs, labels

        return poisoned

    def gradients_on(self, models: Tensor, inputs: Tensor, labels: Tensor, keys: Tensor | None) -> Tensor:
        """With weight decay."""
        rows = self.federation.network.gradients(models, inputs, labels, self.buffers, keys)
        decay = self.federation.setting.weight_decay
        return rows.add_(models, alpha=decay) if decay else rows

    def _gradients(
        self,
        cohort: Cohort,
        part: slice,
        tampering: Tampering | None,
        mask: Tensor | None,
        models: Tensor,
        step: int,
        into: Tensor | None = None,
        keep: float = 0.0,
    ) -> Tensor:
        """Given rows to blend them `into`, no copy is made."""
        network, decay = self.federation.network, self.federation.setting.weight_decay
        batches = self.federation.data.samples_at(
            self.draws(_batches, cohort, range(step, step + 1))[0, part]
        )
        batches = tampering(*batches, part, step) if tampering else batches
        keys = self.draws(_keys, cohort, step)[part] if network.random else None
        if into is None:
            rows = self.gradients_on(models, *batches, keys)
            return rows if mask is None else rows.mul_(mask)
        network.blend_gradients(models, *batches, into, keep, self.buffers, keys)
        return into.add_(models, alpha=(1 - keep) * decay) if decay else into

    def _descended(self, cohort: Cohort, part: slice, rate: float, steps: int, pull: float) -> Tensor | None:
        network, setting, data = self.federation.network, self.federation.setting, self.federation.data.stored
        if not (network.only_dense and data):
            return None
        places = self.draws(_batches, cohort, range(steps))[:, part]
        options = (setting.momentum, setting.weight_decay)
        return network.only_dense.descend(self.model, *data, places, network.loss, rate, *options, pull)

    def _one_by_one(
        self, cohort: Cohort, part: slice, tampering: Tampering | None, mask: Tensor | None, train: Trainer
    ) -> Tensor:
        def tampered(place: int, inputs: Tensor, labels: Tensor, step: int) -> tuple[Tensor, Tensor]:
            assert tampering
            inputs, labels = tampering(inputs[None], labels[None], slice(place, place + 1), step)
            return inputs[0], labels[0]

        now = self.draws(_round), self.draws.stream("client")
        each = OneByOne(self.federation, self.model, self.buffers, *now, mask)
        members = list(enumerate(self.draws(_members, cohort).tolist()))[part]
        return torch.stack(
            [each.update(train, member, tampering and partial(tampered, place)) for place, member in members]
        )


def _round(moment: Moment) -> int:
    return moment.round


def _members(moment: Moment, cohort: Cohort) -> np.ndarray:
    return cohort.members(moment)


def learning_rate(moment: Moment) -> float:
    return moment.federation.setting.learning_rate


def _places_in_group(moment: Moment, cohort: Cohort) -> np.ndarray:
    return cohort.members(moment) - moment.federation.groups[cohort.group].start


def _attacking(moment: Moment, cohort: Cohort) -> np.ndarray:
    return cohort.members(moment) >= moment.federation.honest


def _batches(moment: Moment, cohort: Cohort, steps: range) -> np.ndarray:
    return moment.federation.drawn(cohort.members(moment), moment.round, steps)


def _keys(moment: Moment, cohort: Cohort, step: int) -> np.ndarray:
    members = cohort.members(moment)
    return moment.stream("noise", step).keys(members.max() + 1)[members]
