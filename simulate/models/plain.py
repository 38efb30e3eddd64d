"""The plain way: one client at a time, with its weights written into the module, as a training loop has it.

It is the slowest, and whatever torch can train works in it: hooks, checkpoints, layers that change in `eval`.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils.checkpoint import CheckpointFunction

from ..core.repeatable import changed
from ..core.seeding import seeded
from ..core.streams import Stream
from ..data.task import Loss
from .closed_form import Views
from .modes import Modes
from .outputs import logits_of

EVALUATION = Stream(("evaluation",))
_CPU = torch.device("cpu")


def as_real(tensor: Tensor) -> Tensor:
    """A complex number is two coordinates of an update, in a last axis."""
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def as_kind_of(tensor: Tensor, values: Tensor) -> Tensor:
    """The reverse of `as_real`, if the values are for a complex tensor."""
    paired = tensor.is_complex() and not values.is_complex() and values.shape[-1:] == (2,)
    return torch.complex(*values.unbind(-1)) if paired else values


class PlainLoop:
    """It has the methods of `Autograd`. Between calls, the module is in training mode.

    `buffers` include the frozen parameters that the module changes by itself, as when it merges an adapter
    into them. So every call starts from the values that it is given, whatever came before.
    """

    keyed = False

    def __init__(
        self,
        module: nn.Module,
        trained: Collection[str],
        device: torch.device,
        example: Tensor,
        obstacle: str,
    ) -> None:
        self._module, self._modes, self.obstacle = module.cpu(), Modes(module), obstacle
        self._modes.switch(True)
        for name, parameter in module.named_parameters():
            parameter.requires_grad_(name in trained)
        start = {name: each.detach().clone() for name, each in self._tensors().items()}
        with seeded(Stream(()), _CPU), torch.no_grad():
            # Weights of zero would hide what is merged.
            self._load({name: start[name] + 0.01 * torch.rand_like(start[name]) for name in trained})
            before = torch.get_rng_state()
            module(example.clone())
            self.random = not torch.equal(before, torch.get_rng_state())
            moved = self._changed_since(start)
            self._modes.switch(False)(example.clone())
            moved |= self._changed_since(start) | {name for name, _ in module.named_buffers()}
            self._modes.switch(True)
        self._load(start)
        self.buffers = {name: each.to(device) for name, each in start.items() if name in moved - {*trained}}
        module.to(device)

    def _tensors(self) -> Views:
        return dict(self._module.named_parameters()) | dict(self._module.named_buffers())

    def _changed_since(self, start: Views) -> set[str]:
        return {name for name, each in self._module.named_parameters() if not each.equal(start[name])}

    @torch.no_grad()
    def _load(self, state: Views) -> Views:
        tensors = self._tensors()
        for name, values in state.items():
            # A buffer that the module replaced may still hang on its last pass.
            tensor = tensors[name] if tensors[name].is_leaf else tensors[name].detach_()
            tensor.copy_(as_kind_of(tensor, values))
            tensor.grad = None
        return tensors

    def evaluated(self, state: Views, chunks: Sequence[Tensor]) -> Tensor:
        """The outputs for these chunks of samples. Autograd can follow them to the weights and the inputs."""
        outputs = _Evaluation.apply(
            self, list(state), list(map(len, chunks)), torch.cat(list(chunks)), *state.values()
        )
        assert isinstance(outputs, Tensor)
        return outputs

    @contextmanager
    def evaluating(self, state: Views, for_gradients: bool) -> Iterator[Views]:
        """A layer that merges its weights in `eval` cuts their gradient, so for that only its flag is set."""
        tensors = self._load(state)
        try:
            if for_gradients:
                for part in self._module.modules():
                    part.training = False
            else:
                self._modes.switch(False)
            yield tensors
        finally:
            self._modes.switch(True)

    def outputs(self, inputs: Tensor) -> Tensor:
        return logits_of(self._module(inputs.clone()))

    @torch.no_grad()
    def buffers_after(self, views: Views, buffers: Views, inputs: Tensor, key: Tensor | None = None) -> Views:
        self._load(views | buffers)
        self.outputs(inputs)
        tensors = self._tensors()
        return {name: tensors[name].detach().clone() for name in buffers}

    def blend_gradients(
        self,
        views: Views,
        buffers: Views,
        inputs: Tensor,
        labels: Tensor,
        loss: Loss,
        rows: Views,
        keep: float,
        keys: Tensor | None = None,
    ) -> None:
        """Views and buffers are shared, or have a row for each client."""
        for client in range(len(inputs)):
            own = {name: each.expand_as(rows[name])[client] for name, each in views.items()}
            for name, each in buffers.items():
                own[name] = each[client] if each.ndim > self.buffers[name].ndim else each
            tensors = self._load(own)
            with _usable_checkpoints(), torch.enable_grad():
                loss.of_samples(self.outputs(inputs[client]), labels[client]).mean().backward()
            for name, row in rows.items():
                row[client].lerp_(_gradient_of(tensors[name]), 1 - keep)


def _usable_checkpoints() -> AbstractContextManager[None]:
    """A planning attacker calls us inside `autograd.grad`, where a reentrant checkpoint must be bypassed."""
    if torch.autograd._is_checkpoint_valid():
        return nullcontext()
    return changed(CheckpointFunction, "apply", lambda function, _, *arguments: function(*arguments))


def _gradient_of(tensor: Tensor) -> Tensor:
    return as_real(torch.zeros_like(tensor) if tensor.grad is None else tensor.grad.to_dense())


class _Evaluation(torch.autograd.Function):
    """The module may hold other weights by the time of the backward pass, so that runs it again."""

    @staticmethod
    def forward(ctx: Any, loop: PlainLoop, names: list[str], sizes: list[int], *tensors: Tensor) -> Tensor:
        ctx.loop, ctx.names, ctx.sizes = loop, names, sizes
        ctx.save_for_backward(*tensors)
        with loop.evaluating(dict(zip(names, tensors[1:], strict=True)), for_gradients=False):
            return torch.cat(list(map(loop.outputs, tensors[0].split(sizes))))

    @staticmethod
    def backward(ctx: Any, *slopes: Tensor) -> tuple[Tensor | None, ...]:
        inputs, *values = ctx.saved_tensors
        inputs, wanted = inputs.detach().requires_grad_(ctx.needs_input_grad[3]), ctx.needs_input_grad[4:]
        with (
            ctx.loop.evaluating(dict(zip(ctx.names, values, strict=True)), for_gradients=True) as tensors,
            seeded(EVALUATION, inputs.device),
            # cuDNN's recurrent layers refuse a backward pass in evaluation mode.
            changed(torch.backends.cudnn, "enabled", False),
            _usable_checkpoints(),
            torch.enable_grad(),
        ):
            torch.cat(list(map(ctx.loop.outputs, inputs.split(ctx.sizes)))).backward(slopes[0])
        gradients = (
            _gradient_of(tensors[name]) if asked else None
            for name, asked in zip(ctx.names, wanted, strict=True)
        )
        return None, None, None, inputs.grad, *gradients
