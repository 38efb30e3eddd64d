"""Trying a user's module before any work: what it returns, and whether those are logits."""

import re
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor, nn

from ..core.seeding import seeded
from ..core.streams import Stream
from ..data.task import Task
from .copies import copy_of
from .modes import Modes
from .outputs import logits_of

TRIAL = Stream(("trial",))
EMBEDDINGS = (nn.Embedding, nn.EmbeddingBag)
_CPU = torch.device("cpu")


def outputs_of(module: nn.Module, inputs: Tensor, task: Task, training: bool) -> Tensor:
    given = f"{inputs.dtype} inputs of shape {tuple(inputs.shape)}"
    try:
        with torch.enable_grad(), seeded(TRIAL, _CPU):
            outputs = Modes(copy_of(module)).switch(training)(inputs.clone())
    except Exception as error:
        problem = f"on {given} it raised {type(error).__name__}: {error}"
        if inputs.is_floating_point() and any(isinstance(part, EMBEDDINGS) for part in module.modules()):
            problem += ". For token ids, store int32 or int64 and set data.standardize = false."
        raise ValueError(problem) from error
    logits = logits_of(outputs)
    found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
    if found not in [(len(inputs), width) for width in task.widths]:
        shown = tuple(outputs.shape) if isinstance(outputs, Tensor) else found
        wanted = (
            "one number for each sample" if task.widths == (1,) else "a logit for each sample and each class"
        )
        hint = "" if isinstance(logits, Tensor) else ' They may come first in a tuple, or under "logits".'
        if found == (len(inputs), 1) and task.widths == (2,):
            hint = ' For a single logit, set task.loss = "binary_cross_entropy".'
        raise ValueError(
            f"on {given} it returns {shown}. It must return {wanted}: {(len(inputs), task.widths[0])}.{hint}"
        )
    return logits


def overwritten_weight(module: nn.Module, inputs: Tensor) -> str | None:
    """A trained parameter that `forward` itself changes, as a max-norm constraint does when it is large."""
    twin = Modes(copy_of(module)).switch(True)
    # The trial shows how the model fares with its real weights. These may be out of its range.
    with torch.no_grad(), seeded(TRIAL, _CPU), suppress(Exception):
        before = {name: each.mul_(10).clone() for name, each in twin.named_parameters() if each.requires_grad}
        twin(inputs.clone())
        return next((name for name, each in before.items() if not each.equal(twin.get_parameter(name))), None)
    return None


def last_step(outputs: Tensor) -> str:
    """The name of the operation that computed the outputs, whatever reshaped them afterwards."""
    step: Any = outputs.grad_fn
    while re.match("View|Squeeze|Unsqueeze|Reshape", type(step).__name__):
        step = step.next_functions[0][0]
    return type(step).__name__


def are_probabilities(outputs: Tensor, independent: bool) -> bool:
    """`independent` outputs each stand for a label of their own, and do not add up to 1."""
    if independent:
        return last_step(outputs).startswith("Sigmoid")
    return bool((outputs >= 0).all() and ((outputs.sum(1) - 1).abs() < 1e-4).all())


class Logarithm(nn.Module):
    """Logits from a module that returns probabilities whenever its `training` is one of `modes`."""

    def __init__(self, inner: nn.Module, modes: list[bool], independent: bool) -> None:
        super().__init__()
        self.inner, self.modes, self.training = inner, modes, inner.training
        self.independent = independent

    def forward(self, inputs: Tensor) -> Tensor:
        return self.as_logits(logits_of(self.inner(inputs)), self.training)

    def as_logits(self, outputs: Tensor, training: bool) -> Tensor:
        if training not in self.modes:
            return outputs
        return outputs.logit(1e-7) if self.independent else outputs.clamp(min=1e-30).log()
