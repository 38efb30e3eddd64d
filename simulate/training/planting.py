"""The attackers' own work on a backdoor in one round: poisoned batches, and training on them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from ..attacks.view import Poison, TriggerRange
from ..data.backdoor import Backdoor
from ..rules.base import Memory
from .algorithms import LocalWork
from .clients import Clients
from .federation import Federation
from .foresight import Foresight
from .setting import Setting

# Attackers who plan ahead weigh the backdoor and the true task alike, so that the model stays accurate.
_PLANNED_SHARE = 0.5


@dataclass(frozen=True, eq=False)
class Planting:
    """The view of the attacking `members`. `clean` holds what they would keep if they trained honestly.

    Unless the round is one of a `continuous` run, their poisoned training begins in it.
    """

    # Raised whenever a change alters how backdoors are planted or measured.
    REVISION: ClassVar[int] = 1

    federation: Federation
    backdoor: Backdoor
    members: np.ndarray
    clean: Clients
    now: Foresight
    continuous: bool

    @property
    def acts(self) -> bool:
        return self.backdoor.acts_in(self.now.round)

    @property
    def parameters(self) -> Tensor:
        return self.now.parameters

    @property
    def server_rate(self) -> float:
        setting = self.federation.setting
        return setting.server_step_in(self.now.round) or setting.server_step

    @property
    def descent(self) -> tuple[float, float]:
        setting = self.federation.setting
        if setting.local_steps:
            return setting.learning_rate, setting.momentum
        # A running mean of gradients is torch's momentum at a rate that is 1 − momentum times as high.
        plain = Setting.learning_rate / setting.server_optimizer.usual_rate(Setting.learning_rate)
        return setting.learning_rate * plain * (1 - setting.momentum), setting.momentum

    @property
    def trigger(self) -> TriggerRange:
        stamp = self.backdoor.stamp
        return TriggerRange(
            *(self.parameters.new_tensor(each) for each in (stamp.values, stamp.low, stamp.high))
        )

    def updates(self, poison: Poison, memory: Memory) -> tuple[Tensor, Memory]:
        federation, setting = self.federation, self.federation.setting
        if self.continuous and "kept" in memory:
            kept, started = memory["kept"], memory["started"].cpu().numpy().copy()
        else:
            kept, started = self.clean.state_of(np.arange(federation.honest, federation.server))
        places = self.members - federation.honest
        index = torch.as_tensor(places, device=kept.device)

        def gradients(models: Tensor, step: int) -> Tensor:
            rows = self._gradients(models, *self._poisoned_batches(poison, step), step)
            return rows if poison.mask is None else rows.mul_(poison.mask)

        rates = setting.learning_rate, setting.momentum
        work = LocalWork(self.parameters, gradients, kept[index], started[places], *rates)
        sent, own = setting.client_algorithm.updates(work)
        started[places] = True
        return sent, {"kept": kept.index_copy(0, index, own), "started": torch.from_numpy(started)}

    def _poisoned_batches(self, poison: Poison, step: int) -> tuple[Tensor, Tensor]:
        """The very batches of the attackers' clean updates, with some of the victims in them poisoned."""
        federation, stamp, round = self.federation, self.backdoor.stamp, self.now.round
        inputs, labels = federation.batch(self.members, round, step)
        draws = federation.stream.child("poisoned", round, step).numpy().random(labels.shape)
        drawn = torch.as_tensor(draws < (poison.share or self.backdoor.share), device=labels.device)
        chosen = drawn & self._victims(labels)
        if poison.stamp == "whole":
            inputs[chosen] = stamp.on(inputs[chosen], poison.trigger)
        elif poison.stamp == "piece":
            hands = min(stamp.piece_count, federation.setting.byzantine)
            for own, marked, attacker in zip(inputs, chosen, self.members - federation.honest, strict=True):
                own[marked] = stamp.on(own[marked], pieces=range(attacker % hands, stamp.piece_count, hands))
        return inputs, labels.masked_fill(chosen, self.backdoor.target)

    def _victims(self, labels: Tensor) -> Tensor:
        """Attackers who hold no sample of the source class make do with the other classes."""
        held = self.backdoor.victims(self.now.labels).any()
        return self.backdoor.victims(labels) if held else labels != self.backdoor.target

    def _gradients(self, models: Tensor, inputs: Tensor, labels: Tensor, step: int) -> Tensor:
        rows, decay = models.new_zeros(len(inputs), models.shape[-1]), self.federation.setting.weight_decay
        noise = self.federation.keys(self.now.stream.child("planting", step), np.arange(len(inputs)))
        self.now.network.blend_gradients(models, inputs, labels, rows, 0.0, self.now.buffers, noise)
        return rows.add_(models, alpha=decay) if decay else rows

    @cached_property
    def _pooled_victims(self) -> np.ndarray:
        """Their places among the attackers' pooled samples. If all are of the target class, any will do."""
        places = self._victims(self.now.labels).nonzero()[:, 0].cpu().numpy()
        return places if len(places) else np.arange(len(self.now.labels))

    def _pooled(self, size: int, share: float, step: int) -> tuple[Tensor, Tensor, Tensor]:
        """Samples from all the attackers, and a mask of the `share` of them that are drawn from victims."""
        random = self.now.stream.child("pooled", step).numpy()
        marked = np.diff(np.ceil(np.arange(size + 1) * share)) > 0
        victims = self._pooled_victims[random.integers(len(self._pooled_victims), size=size)]
        drawn = np.where(marked, victims, random.integers(len(self.now.labels), size=size))
        index, mask = (torch.as_tensor(each, device=self.now.labels.device) for each in (drawn, marked))
        return self.now.inputs[index], self.now.labels[index], mask

    def _poisoned(self, size: int, poison: Poison, step: int) -> tuple[Tensor, Tensor]:
        inputs, labels, marked = self._pooled(size, poison.share or self.backdoor.share, step)
        inputs[marked] = self.backdoor.stamp.on(inputs[marked], poison.trigger)
        return inputs, labels if poison.true_labels else labels.masked_fill(marked, self.backdoor.target)

    def gradient(self, parameters: Tensor, poison: Poison, step: int) -> Tensor:
        inputs, labels = self._poisoned(self.federation.setting.batch_size, poison, step)
        return self._gradients(parameters, inputs[None], labels[None], step)[0]

    def trigger_loss(self, parameters: Tensor, trigger: Tensor, step: int) -> Tensor:
        inputs, labels, _ = self._pooled(self.federation.setting.batch_size, 1.0, step)
        network, stamped = self.now.network, self.backdoor.stamp.on(inputs, trigger)
        outputs = network.differentiable_outputs(parameters, stamped, self.now.buffers)
        return network.loss.of_samples(outputs, torch.full_like(labels, self.backdoor.target)).mean()

    @property
    def ahead(self) -> Foresight:
        size, poison = len(self.now.labels), Poison(share=_PLANNED_SHARE)
        return replace(self.now, goal=lambda: self._poisoned(size, poison, 0))
