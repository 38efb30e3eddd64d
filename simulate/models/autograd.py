"""Any torch module: many clients in one pass through `torch.func`, where that works."""

import warnings
from collections.abc import Callable, Sequence
from contextlib import ExitStack

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from ..core.seeding import seeded
from ..core.streams import Stream
from ..data.task import Loss
from .closed_form import Views
from .dropout import KeyedDropout
from .modes import Modes
from .outputs import logits_of

# Clients share a pass up to this many numbers in their gradients and activations. Past its cache, a CPU
# is faster on one client at a time.
_CPU_NUMBERS_AT_ONCE = 1 << 21
_GPU_NUMBERS_AT_ONCE = 1 << 28
_CPU = torch.device("cpu")


class Autograd:
    """`example` is a batch of inputs on the CPU, on which the module is tried before it moves to `device`.

    `obstacle` says why clients cannot share a pass, if so, and `evaluation_obstacle` why models cannot share
    one in evaluation. `random` is whether the module draws numbers, and `keyed` whether all that it draws are
    dropout's masks, which then come from each client's key.
    """

    def __init__(self, module: nn.Module, device: torch.device, example: Tensor, loss: Loss) -> None:
        self._modes = Modes(module)
        self._module, self._training, self._aliases = module, None, _aliases(module)
        views = {name: each.detach() for name, each in module.named_parameters() if each.requires_grad}
        module.requires_grad_(False)
        self._parameters = sum(view.numel() for view in views.values())
        with seeded(Stream(()), _CPU):
            before = torch.get_rng_state()
            self._activations = self._count_activations(views, example) // len(example)
            self.random = not torch.equal(before, torch.get_rng_state())
            self.obstacle = self._try_together(views, example, loss)
            self.keyed = self.random and not self.obstacle and self._draws_only_masks(views, example)
            self.evaluation_obstacle = self.obstacle or self._try_evaluating_together(views, example)
        self._training = None
        self._switch(training=True)
        module.to(device)
        self.buffers: Views = dict(module.named_buffers())

    def _draws_only_masks(self, views: Views, example: Tensor) -> bool:
        before, buffers = torch.get_rng_state(), dict(self._module.named_buffers())
        self.buffers_after(views, buffers, example, torch.tensor(0))
        self.outputs(views | copied(buffers), example.clone())
        return torch.equal(before, torch.get_rng_state())

    def _count_activations(self, views: Views, example: Tensor) -> int:
        sizes = [example.numel()]

        def count(part: nn.Module, inputs: object, output: object) -> None:
            sizes.append(output.numel() if isinstance(output, Tensor) else 0)

        with ExitStack() as hooks:
            for part in self._module.modules():
                if not isinstance(part, torch.jit.ScriptModule):
                    hooks.enter_context(part.register_forward_hook(count))
            self.buffers_after(views, dict(self._module.named_buffers()), example)
        return sum(sizes)

    def _try_together(self, views: Views, example: Tensor, loss: Loss) -> str | None:
        inputs, labels = torch.stack([example] * 2), torch.zeros(2, len(example), dtype=torch.int64)
        rows = {name: view.expand(2, *view.shape) for name, view in views.items()}
        buffers = dict(self._module.named_buffers())
        return _why_not(lambda: self.gradients(rows, buffers, inputs, labels, loss))

    def _try_evaluating_together(self, views: Views, example: Tensor) -> str | None:
        state = views | dict(self._module.named_buffers())
        rows = {name: torch.stack([each] * 2) for name, each in state.items()}

        def in_both_modes(own: Views) -> Tensor:
            # A batch of runs switches modes under `vmap`, and the module's own `train` may not bear that.
            self._training = None
            self._switch(training=True)
            return self.outputs(own, example.clone())

        return _why_not(lambda: vmap(in_both_modes)(rows))

    def _switch(self, training: bool) -> None:
        if training != self._training:
            self._training = training
            self._modes.switch(training)

    def evaluated(self, state: Views, chunks: Sequence[Tensor]) -> Tensor:
        return torch.cat([self.outputs(state, chunk.clone()) for chunk in chunks])

    def outputs(self, state: Views, inputs: Tensor, training: bool = False) -> Tensor:
        """`state` holds parameters and buffers, and takes the module's changes to the buffers."""
        self._switch(training)
        state |= {alias: state[name] for alias, name in self._aliases.items() if name in state}
        return logits_of(functional_call(self._module, state, (inputs,), tie_weights=False))

    def _in_training(self, state: Views, inputs: Tensor, key: Tensor | None = None) -> Tensor:
        if key is None:
            return self.outputs(state, inputs, training=True)
        with KeyedDropout(key):
            return self.outputs(state, inputs, training=True)

    def buffers_after(self, views: Views, buffers: Views, inputs: Tensor, key: Tensor | None = None) -> Views:
        state = views | copied(buffers)
        self._in_training(state, inputs.clone(), key)
        return {name: state[name] for name in buffers}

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
        """Views and buffers are shared, or have a row for each client. Clients change copies of buffers."""
        shapes = {name: (len(inputs), *each.shape) for name, each in self._module.named_buffers()}
        budget = _CPU_NUMBERS_AT_ONCE if inputs.device == _CPU else _GPU_NUMBERS_AT_ONCE
        size = max(1, budget // (self._parameters + labels.shape[1] * self._activations))
        for start in range(0, len(inputs), size):
            group = start if size == 1 else slice(start, start + size)
            own = {name: view.expand_as(rows[name])[group] for name, view in views.items()}
            held = {name: each.expand(shapes[name])[group] for name, each in buffers.items()}
            own_keys = None if keys is None else keys[group]
            gradients = self.gradients(own, held, inputs[group], labels[group], loss, own_keys)
            for row, gradient in zip(rows.values(), gradients, strict=True):
                row[group].lerp_(gradient.to_dense(), 1 - keep)

    def gradients(
        self,
        views: Views,
        buffers: Views,
        inputs: Tensor,
        labels: Tensor,
        loss: Loss,
        keys: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        """Of one client, or of several if the views, inputs and labels have a first axis for them."""
        clients, forward = labels.shape[:-1], self._in_training
        shapes = {name: clients + each.shape for name, each in self._module.named_buffers()}
        leaves = {name: view.detach().requires_grad_() for name, view in views.items()}
        state = leaves | copied({name: each.expand(shapes[name]) for name, each in buffers.items()})
        given = (state, inputs.clone(), *(() if keys is None else (keys,)))
        self._switch(training=True)
        with torch.enable_grad():
            outputs = (vmap(forward, randomness="different") if clients else forward)(*given)
            # No client's loss depends on another's weights, so the sum's gradient holds each one's own.
            total = loss.of_samples(outputs, labels).mean() * clients.numel()
        return torch.autograd.grad(total, list(leaves.values()), materialize_grads=True)


def _why_not(batched_call: Callable[[], object]) -> str | None:
    try:
        with warnings.catch_warnings():
            # torch would loop over the clients itself, with a warning each time.
            warnings.filterwarnings("error", "There is a performance drop")
            batched_call()
    except Exception as error:  # Whatever stops it here, one at a time may still work.
        return cause_of(error)
    return None


def cause_of(error: Exception) -> str:
    return str(error).split(". ")[0].strip() or type(error).__name__


def _aliases(module: nn.Module) -> dict[str, str]:
    """The other places of tied tensors. torch's own tying fails to restore a layer that is used twice."""
    names = {id(tensor): name for name, tensor in (*module.named_parameters(), *module.named_buffers())}
    return {
        place: names[id(tensor)]
        for prefix, part in module.named_modules()
        for members in (part.named_parameters, part.named_buffers)
        for place, tensor in members(prefix, recurse=False, remove_duplicate=False)
        if place != names[id(tensor)]
    }


def copied(buffers: Views) -> Views:
    return {name: buffer.clone() for name, buffer in buffers.items()}
