"""A torch module as a function of one flat vector of its trained parameters."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor, nn
from torch.func import functional_call, vmap

from ..core.fixed import across_runs, shapes_are_fixed
from ..core.repeatable import changed
from ..core.seeding import seeded
from ..core.streams import Stream
from ..data.task import CrossEntropy, Loss
from ..kernels.dense import DenseLayers
from .autograd import Autograd, copied
from .closed_form import ClosedForm, Views
from .plain import EVALUATION, PlainLoop, as_real

_USUAL_LOSS = CrossEntropy()
# The attribute of a module that says why it must go the plain way, although the fast one would run.
KNOWN_OBSTACLE = "_byzgame_obstacle"


class Network:
    """Plain stacks of layers are differentiated by formula. Other modules go through autograd, many clients
    at once, and those with an `obstacle` through a plain loop.

    Frozen parameters stay in the module. Buffers, such as BatchNorm's statistics, are passed beside the
    vector, and default to the initial ones. What a module draws in training follows from `keys`, which
    hold a whole number for each client.
    `example` is a batch of inputs on the CPU.
    """

    def __init__(
        self, module: nn.Module, device: torch.device, example: Tensor, loss: Loss = _USUAL_LOSS
    ) -> None:
        self.loss, self.module = loss, module
        trained = {
            name: as_real(each.detach()) for name, each in module.named_parameters() if each.requires_grad
        }
        self._shapes = {name: parameter.shape for name, parameter in trained.items()}
        self._sizes = [shape.numel() for shape in self._shapes.values()]
        self.initial = torch.cat([parameter.flatten() for parameter in trained.values()]).to(device)
        self._path = _path_for(module, list(trained), device, example, loss)
        self.buffers: Views = {} if isinstance(self._path, ClosedForm) else self._path.buffers

    @property
    def obstacle(self) -> str | None:
        """Why clients cannot share a pass, if so."""
        return None if isinstance(self._path, ClosedForm) else self._path.obstacle

    @property
    def random(self) -> bool:
        """Whether training draws numbers, and so needs keys."""
        return not isinstance(self._path, ClosedForm) and self._path.random

    @property
    def run_by_run(self) -> str | None:
        """Why runs of this model cannot share a batch, if so."""
        if isinstance(self._path, Autograd) and self._path.random and not self._path.keyed:
            return "it draws random numbers other than dropout's"
        return self._path.evaluation_obstacle if isinstance(self._path, Autograd) else self.obstacle

    @property
    def only_dense(self) -> DenseLayers | None:
        """The layers, if one kernel can take a client through all its local steps."""
        return self._path.only_dense if isinstance(self._path, ClosedForm) else None

    def _drawing(self, keys: Tensor | None) -> tuple[Tensor | None, AbstractContextManager[None]]:
        """The keys for dropout, or else torch's own generator, seeded."""
        assert not isinstance(self._path, ClosedForm)
        if self._path.keyed and keys is not None:
            return keys, nullcontext()
        return None, self._seeded(EVALUATION if keys is None else Stream((int(keys.flatten()[0]),)))

    def _seeded(self, stream: Stream) -> AbstractContextManager[None]:
        # A model that shares a batch of runs draws nothing from torch.
        return nullcontext() if shapes_are_fixed() else seeded(stream, self.initial.device)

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
        blocks = parameters.split(max(1, 4096 // len(inputs)))
        if shapes_are_fixed():
            together = vmap(lambda row: self.differentiable_outputs(row, inputs, buffers or self.buffers))
            outputs = torch.cat([together(rows) for rows in blocks])
        elif isinstance(path := self._path, ClosedForm):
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
        with self._seeded(EVALUATION):
            return path.evaluated(state, chunks)

    def differentiable_outputs(self, parameters: Tensor, inputs: Tensor, buffers: Views) -> Tensor:
        """As `outputs`, through torch's own layers, so that autograd can follow."""
        if isinstance(self._path, ClosedForm):
            return functional_call(self.module, self.named(parameters), (inputs,))
        # cuDNN's recurrent layers refuse a backward pass in evaluation mode.
        with changed(torch.backends.cudnn, "enabled", False):
            return self.outputs(parameters, inputs, buffers)

    def buffers_after(self, parameters: Tensor, inputs: Tensor, buffers: Views, key: Tensor | None) -> Views:
        """New buffers, as a training step on these inputs would leave them."""
        assert not isinstance(self._path, ClosedForm)
        key, generator = self._drawing(key)
        with generator:
            return self._path.buffers_after(self.named(parameters), buffers, inputs, key)

    def gradients(
        self, parameters: Tensor, inputs: Tensor, labels: Tensor, buffers: Views, keys: Tensor | None
    ) -> Tensor:
        """Each client's gradient, as a new row. In a batch of runs, all runs' clients share the pass."""
        if shapes_are_fixed():
            return across_runs(self._gradients_of_runs, parameters, inputs, labels, buffers, keys)
        rows = parameters.new_zeros(len(inputs), parameters.shape[-1])
        self.blend_gradients(parameters, inputs, labels, rows, 0.0, buffers, keys)
        return rows

    def _gradients_of_runs(
        self, parameters: Tensor, inputs: Tensor, labels: Tensor, buffers: Views, keys: Tensor | None
    ) -> Tensor:
        runs, clients = inputs.shape[:2]

        def for_each_client(each: Tensor) -> Tensor:
            return each[:, None].expand(runs, clients, *each.shape[1:]).flatten(0, 1)

        models = for_each_client(parameters) if parameters.ndim == 2 else parameters.flatten(0, 1)
        held = {name: for_each_client(each) for name, each in buffers.items()}
        rows = models.new_zeros(models.shape)
        batches, keys = (inputs.flatten(0, 1), labels.flatten(0, 1)), None if keys is None else keys.flatten()
        self.blend_gradients(models, *batches, rows, 0.0, held, keys)
        return rows.unflatten(0, (runs, clients))

    def blend_gradients(
        self,
        parameters: Tensor,
        inputs: Tensor,
        labels: Tensor,
        into: Tensor,
        keep: float,
        buffers: Views | None = None,
        keys: Tensor | None = None,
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
        keys, generator = self._drawing(keys)
        with generator:
            views, rows = self.named(parameters), self.named(into)
            self._path.blend_gradients(views, buffers or self.buffers, inputs, labels, loss, rows, keep, keys)


def _path_for(
    module: nn.Module, trained: list[str], device: torch.device, example: Tensor, loss: Loss
) -> ClosedForm | Autograd | PlainLoop:
    if not (obstacle := vars(module).get(KNOWN_OBSTACLE)):
        if ClosedForm.fits(module, device):
            return ClosedForm(module)
        if not (obstacle := (path := Autograd(module, device, example, loss)).obstacle):
            return path
    return PlainLoop(module, trained, device, example, obstacle)
