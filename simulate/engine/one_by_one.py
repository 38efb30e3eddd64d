"""Clients who each train a real torch module on all their samples, as a user's own function does."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from ..core.seeding import seeded
from ..core.streams import Stream
from ..models.closed_form import Views
from ..models.copies import copy_of
from ..models.outputs import logits_of
from ..models.plain import as_kind_of, as_real
from ..models.trial import Logarithm
from ..training.algorithms import Trainer
from ..training.federation import Federation

# Changes one client's batch, given its number among that client's batches.
BatchChange = Callable[[Tensor, Tensor, int], tuple[Tensor, Tensor]]


@dataclass(frozen=True, eq=False)
class OneByOne:
    """One round's model. `mask` multiplies each gradient."""

    federation: Federation
    model: Tensor
    buffers: Views
    round: int
    stream: Stream
    mask: Tensor | None

    def update(self, train: Trainer, member: int, tampering: BatchChange | None) -> Tensor:
        """The server's model less the one that this member ends with."""
        federation, setting = self.federation, self.federation.setting
        module, sets = self._module(), federation.task.dataset.label_sets
        inputs, labels = self._samples(member, tampering)
        known = {key: getattr(setting, key) for key in ("learning_rate", "momentum", "weight_decay")}
        known |= {
            "batch_size": setting.batch_size,
            "round": self.round,
            "loss": _MeanLoss(federation, module),
        }
        known["client"] = int(federation.ids[member]) if member < setting.clients else None
        # Users get their own module, without our wrapper that turns its probabilities into logits.
        own, prefix = (module.inner, "inner.") if isinstance(module, Logarithm) else (module, "")
        with seeded(self.stream.child(member), federation.device), torch.enable_grad():
            trained = train(own, inputs, sets.marks(labels).float() if sets else labels, known)
        found = {prefix + name: as_real(each.detach()) for name, each in trained.named_parameters()}
        given = federation.network.named(self.model)
        if lost := [
            name for name, each in given.items() if name not in found or found[name].shape != each.shape
        ]:
            raise ValueError(f"the client's function left a model that lacks {lost[0]}, or reshaped it")
        return self.model - torch.cat([found[name].flatten().to(self.model) for name in given])

    @torch.no_grad()
    def _module(self) -> nn.Module:
        """A new copy for each client, so that no hook, mode or buffer passes from one to the next."""
        network, module = self.federation.network, copy_of(self.federation.untrained_module)
        tensors = dict(module.named_parameters()) | dict(module.named_buffers())
        for name, values in (network.named(self.model) | self.buffers).items():
            tensors[name].copy_(as_kind_of(tensors[name], values))
        if self.mask is not None:
            for name, kept in network.named(self.mask.reshape(-1).to(self.model)).items():
                tensors[name].register_hook(kept.mul)
        return module

    def _samples(self, member: int, tampering: BatchChange | None) -> tuple[Tensor, Tensor]:
        inputs, labels = self.federation.data.samples_at(self.federation.places_of(member))
        if tampering is None:
            return inputs, labels
        size = self.federation.setting.batch_size
        batches = enumerate(zip(inputs.split(size), labels.split(size), strict=True))
        changed = [tampering(*batch, number) for number, batch in batches]
        return torch.cat([each[0] for each in changed]), torch.cat([each[1] for each in changed])


@dataclass(frozen=True, eq=False)
class _MeanLoss:
    """The study's loss, on outputs and labels as the user's function has them."""

    federation: Federation
    module: nn.Module

    def __call__(self, outputs: Tensor, labels: Tensor) -> Tensor:
        outputs, sets = logits_of(outputs), self.federation.task.dataset.label_sets
        if isinstance(self.module, Logarithm):
            outputs = self.module.as_logits(outputs, self.module.inner.training)
        return self.federation.task.loss.of_samples(outputs, sets.numbers(labels) if sets else labels).mean()
