"""Whether the fast way trains and scores a user's module as a plain PyTorch loop does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import islice
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from ..core.seeding import seeded
from ..data.task import Loss
from .autograd import cause_of, copied
from .closed_form import Views
from .copies import hooks_of
from .modes import Modes
from .network import Network
from .outputs import logits_of
from .plain import as_real
from .trial import EMBEDDINGS, TRIAL

STEPS = 3
_CPU = torch.device("cpu")
# Gradients, and outputs or buffers, that differ by less than these shares differ by rounding.
_OF_GRADIENTS, _OF_VALUES = 0.01, 0.001
# Each step lowers the loss by about this much, which shows in the outputs.
_DESCENT = 0.1


class _LoopStep(NamedTuple):
    """The weights and buffers before a step, their outputs in evaluation, and what the step computed."""

    weights: Tensor
    buffers: Views
    outputs: Tensor
    gradient: Tensor
    buffers_after: Views


class _FixedDraws(TorchDispatchMode):
    """Every random draw is a constant, so that dropout does the same in a batch of clients as for one."""

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **kwargs or {})
        if torch.Tag.nondeterministic_seeded in function.tags and isinstance(result, Tensor):
            result.fill_(1 if "bernoulli" in str(function) else 0.5)
        return result


def fast_way_fault(build: Callable[[], nn.Module], inputs: Tensor, labels: Tensor, loss: Loss) -> str | None:
    """Why the module must go the plain way, if so. `inputs` and `labels` are `STEPS` × batch × ….

    Whatever the plain loop raises is passed on: then the module does not train at all.
    """
    module, network = build(), None
    try:
        if not (fault := _unseen_by_samples(module)):
            network = Network(build(), _CPU, inputs[0, :2], loss)
            fault = network.obstacle
    except Exception as error:  # The user's code may raise anything.
        fault = cause_of(error)
    fixed = _FixedDraws() if network and network.random and not fault else nullcontext()
    with torch.enable_grad(), seeded(TRIAL, _CPU):
        offsets = [1e-3 * torch.rand_like(each) for each in module.parameters() if each.requires_grad]
        with fixed:
            # With a fault, nothing is compared. One step shows that the plain way works.
            steps = list(islice(_loop(module, offsets, inputs, labels, loss), 1 if fault else None))
            try:
                return fault or (network and next(_differences(network, steps, inputs, labels), None))
            except Exception as error:  # As above.
                return cause_of(error)


def _unseen_by_samples(module: nn.Module) -> str | None:
    """A hook that clips may sleep through a few steps, and a few samples need not hold the padding token."""
    trained = {name: each for name, each in module.named_parameters() if each.requires_grad}
    hooked = [name for name, each in trained.items() if any(hooks_of(each))]
    hooked += [
        name or "it"
        for name, each in module.named_modules()
        if each._backward_hooks or each._backward_pre_hooks
    ]
    if hooked:
        return f"{hooked[0]} has a hook on its gradient"
    if any(each.is_complex() for each in trained.values()):
        return "it has complex parameters"
    padded = (
        part for part in module.modules() if isinstance(part, EMBEDDINGS) and part.padding_idx is not None
    )
    if any(part.weight.requires_grad for part in padded):
        return "vmap gets the gradient of an embedding with padding_idx wrong"
    return None


def _flat(tensors: Sequence[Tensor]) -> Tensor:
    return torch.cat([as_real(each.detach().to_dense()).flatten() for each in tensors])


def _loop(
    module: nn.Module, offsets: list[Tensor], inputs: Tensor, labels: Tensor, loss: Loss
) -> Iterator[_LoopStep]:
    """It starts a little off the initial weights, where no layer is switched off by zeros."""
    modes, trained = Modes(module), [each for each in module.parameters() if each.requires_grad]

    def buffers() -> Views:
        return {name: each.detach().clone() for name, each in module.named_buffers()}

    def move(changes: list[Tensor], rate: float) -> None:
        with torch.no_grad():
            for parameter, change in zip(trained, changes, strict=True):
                parameter.add_(change, alpha=rate)

    move(offsets, 1.0)
    for batch, truth in zip(inputs, labels, strict=True):
        start = _flat(trained), buffers()
        with torch.no_grad():
            outputs = logits_of(modes.switch(False)(batch.clone())).clone()
        modes.switch(True).zero_grad()
        loss.of_samples(logits_of(module(batch.clone())), truth).mean().backward()
        gradients = [
            torch.zeros_like(each) if each.grad is None else each.grad.to_dense() for each in trained
        ]
        yield _LoopStep(*start, outputs, gradient := _flat(gradients), buffers())
        length = max(float(gradient.norm()), _DESCENT)
        move(gradients, -_DESCENT / length**2)


def _differences(network: Network, steps: list[_LoopStep], inputs: Tensor, labels: Tensor) -> Iterator[str]:
    """Each way in which a study calls the network, at the weights that the loop passed through."""
    weights = torch.stack([step.weights for step in steps])
    buffers = {name: torch.stack([step.buffers[name] for step in steps]) for name in steps[0].buffers}
    network.blend_gradients(weights.clone(), inputs, labels, together := 0 * weights, 0.0, buffers)
    for step, batch, truth, shared in zip(steps, inputs, labels, together, strict=True):
        own = step.weights.clone()
        network.blend_gradients(own, batch[None], truth[None], alone := 0 * own[None], 0.0, step.buffers)
        for gradient in (shared, alone[0]):
            found, expected = network.named(gradient), network.named(step.gradient)
            if name := _first_apart(found, expected, _OF_GRADIENTS):
                yield f"the fast way gets the gradient of {name} wrong"
        if step.buffers:
            after = network.buffers_after(own, batch, copied(step.buffers), None)
            if name := _first_apart(after, step.buffers_after, _OF_VALUES):
                yield f"the fast way gets the buffer {name} wrong"
        if not own.equal(step.weights):
            yield "it changes its own weights"
    # One evaluation follows another here, so that outputs which were kept from the last one show.
    for step, batch in zip(steps, inputs, strict=True):
        leaf = step.weights.clone().requires_grad_()
        (followed := network.differentiable_outputs(leaf, batch, step.buffers)).sum().backward()
        for outputs in (followed.detach(), network.outputs(step.weights.clone(), batch, step.buffers)):
            if _first_apart({"outputs": outputs}, {"outputs": step.outputs}, _OF_VALUES):
                yield "the fast way gets its outputs in evaluation mode wrong"


def _first_apart(found: Views, expected: Views, share: float) -> str | None:
    """A tensor that is tiny beside the others may be all rounding. Equal infinities, as in a mask, agree."""
    found, expected = (
        {name: as_real(each.to_dense()).double().nan_to_num(0, 0, 0) for name, each in views.items()}
        for views in (found, expected)
    )
    floor = share * max(each.norm() for each in expected.values())
    apart = (
        name for name, each in expected.items() if (found[name] - each).norm() > share * (each.norm() + floor)
    )
    return next(apart, None)
