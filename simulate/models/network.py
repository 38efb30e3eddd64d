"""A torch module as a function of one flat vector of its trained parameters."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from ..core.repeatable import changed
from ..core.seeding import seeded
from ..core.streams import Stream
from ..data.task import CrossEntropy, Loss
from .autograd import Autograd, copied
from .closed_form import ClosedForm, Views

_EVALUATION, _USUAL_LOSS = Stream(("evaluation",)), CrossEntropy()


class Network:
    """Plain stacks of layers are differentiated by formula. Any other module goes through autograd.

    Frozen parameters stay in the module. Buffers, such as BatchNorm's statistics, are passed beside the
    vector, and default to the initial ones. Dropout and the like draw from `noise`.
    `example` is a batch of inputs on the CPU.
    """

    def __init__(
        self, module: nn.Module, device: torch.device, example: Tensor, loss: Loss = _USUAL_LOSS
    ) -> None:
        self.loss, self.module = loss, module
        trained = {name: each.detach() for name, each in module.named_parameters() if each.requires_grad}
        self._shapes = {name: parameter.shape for name, parameter in trained.items()}
        self._sizes = [shape.numel() for shape in self._shapes.values()]
        self.initial = torch.cat([parameter.flatten() for parameter in trained.values()]).to(device)
        self._path = (
            ClosedForm(module) if ClosedForm.fits(module, device) else Autograd(module, device, example, loss)
        )
        self.buffers: Views = dict(module.named_buffers())

    @property
    def obstacle(self) -> str | None:
        """Why clients cannot share a pass, if so."""
        return None if isinstance(self._path, ClosedForm) else self._path.obstacle

    @property
    def pure(self) -> bool:
        """Whether a gradient depends on the parameters and the batch alone."""
        return isinstance(self._path, ClosedForm) or not (self.buffers or self._path.random)

    @property
    def shapes(self) -> tuple[tuple[int, ...], ...]:
        """Those of the trained parameters, in the vector's order."""
        return tuple(tuple(shape) for shape in self._shapes.values() if shape.numel())

    def named(self, flat: Tensor) -> Views:
        """Each trained parameter as a view of the vector, or of a row for each client."""
        clients, named = flat.shape[:-1], zip(self._shapes.items(), flat.split(self._sizes, -1), strict=True)
        return {name: piece.view(clients + shape) for (name, shape), piece in named}

    def losses(
        self, parameters: Tensor, inputs: Tensor, labels: Tensor, buffers: Views | None = None
    ) -> Tensor:
        """The mean loss of each row of `parameters` on the same samples; infinite if it is not a number."""
        if isinstance(path := self._path, ClosedForm):
            blocks = parameters.split(max(1, 4096 // len(inputs)))
            outputs = torch.cat(
                [path.outputs(rows, inputs.expand(len(rows), *inputs.shape)) for rows in blocks]
            )
        else:
            outputs = torch.stack([self.outputs(row, inputs, buffers) for row in parameters])
        losses = self.loss.of_samples(outputs, labels.expand(len(outputs), -1))
        return losses.mean(1, dtype=torch.float64).nan_to_num(torch.inf, torch.inf)

    def outputs(self, parameters: Tensor, inputs: Tensor, buffers: Views | None = None) -> Tensor:
        """Samples × classes, in evaluation mode."""
        if isinstance(path := self._path, ClosedForm):
            return path.outputs_of_one(parameters, inputs)
        state = self.named(parameters) | copied(buffers or self.buffers)
        # Even chunks: a last one of a single sample would trip a model that calls squeeze().
        chunks = inputs.tensor_split(-(-len(inputs) // 128))
        with seeded(_EVALUATION, inputs.device):
            return torch.cat([path.outputs(state, chunk.clone()) for chunk in chunks])

    def differentiable_outputs(self, parameters: Tensor, inputs: Tensor, buffers: Views) -> Tensor:
        """As `outputs`, through torch's own layers, so that autograd can follow."""
        if isinstance(self._path, ClosedForm):
            return functional_call(self.module, self.named(parameters), (inputs,))
        # cuDNN's recurrent layers refuse a backward pass in evaluation mode.
        with changed(torch.backends.cudnn, "enabled", False):
            return self.outputs(parameters, inputs, buffers)

    def buffers_after(self, parameters: Tensor, inputs: Tensor, buffers: Views, noise: Stream) -> Views:
        """New buffers, as a training step on these inputs would leave them."""
        assert isinstance(self._path, Autograd)
        with seeded(noise, inputs.device):
            return self._path.buffers_after(self.named(parameters), buffers, inputs)

    def blend_gradients(
        self,
        parameters: Tensor,
        inputs: Tensor,
        labels: Tensor,
        into: Tensor,
        keep: float,
        buffers: Views | None = None,
        noise: Stream = _EVALUATION,
        loss: Loss | None = None,
    ) -> None:
        """Set each client's row of `into` to keep · row + (1 − keep) · its gradient.

        `parameters` is one vector, or a row for each client. `inputs` and `labels` are clients × batch × ….
        """
        if into.shape[0] == 0:
            return
        loss = loss or self.loss
        if isinstance(self._path, ClosedForm):
            self._path.blend_gradients(parameters, inputs, labels, loss, into, keep)
            return
        with seeded(noise, inputs.device):
            self._path.blend_gradients(
                self.named(parameters), buffers or self.buffers, inputs, labels, loss, self.named(into), keep
            )
