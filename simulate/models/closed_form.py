"""Plain stacks of layers, differentiated by formula, with gradients written straight into clients' rows."""

import re
from itertools import accumulate

import torch
from torch import Tensor, nn

from ..data.task import Loss
from ..kernels.convolution import PooledConvolution, samples_last
from ..kernels.dense import DenseLayer, DenseLayers

_DENSE = "(Flatten )?(Linear ReLU )*Linear"
_POOLED = "(Conv2d (MaxPool2d ReLU|ReLU MaxPool2d) )*"

# A tensor for each trained parameter, by name, with or without a leading axis for the clients.
Views = dict[str, Tensor]


class ClosedForm:
    """`models` are flat parameters: one vector, or a row for each client."""

    def __init__(self, module: nn.Module) -> None:
        layers = dict(module.named_children())
        self._paddings = {
            name: int(each.padding[0]) for name, each in layers.items() if isinstance(each, nn.Conv2d)
        }
        self._shapes = {name: each.shape for name, each in module.named_parameters()}
        starts = accumulate((shape.numel() for shape in self._shapes.values()), initial=0)
        self._starts = starts = dict(zip(self._shapes, starts, strict=False))
        self._dense = DenseLayers(
            [
                DenseLayer(
                    each.in_features, each.out_features, starts[f"{name}.weight"], starts[f"{name}.bias"]
                )
                for name, each in layers.items()
                if isinstance(each, nn.Linear)
            ]
        )

    @property
    def only_dense(self) -> DenseLayers | None:
        return None if self._paddings else self._dense

    @staticmethod
    def fits(module: nn.Module, device: torch.device) -> bool:
        """The convolution kernels are for the CPU. Frozen or shared parameters and hooks need autograd."""
        if type(module) is not nn.Sequential:
            return False
        pattern = _POOLED + _DENSE if device.type == "cpu" else _DENSE
        trained = {name for name, parameter in module.named_parameters() if parameter.requires_grad}
        hooks = (value for each in module.modules() for key, value in vars(each).items() if "_hooks" in key)
        return (
            re.fullmatch(pattern, " ".join(map(_kind, module))) is not None
            and trained == set(module.state_dict())
            and not any(hooks)
        )

    def outputs(self, models: Tensor, inputs: Tensor) -> Tensor:
        """Clients × batch × classes."""
        return self._dense.outputs(models, self._convolved(models, inputs)[1])

    def outputs_of_one(self, model: Tensor, inputs: Tensor) -> Tensor:
        """Samples × classes."""
        if not self._paddings:
            return self._dense.outputs_of_one(model, inputs)
        chunks = inputs.split(1024)
        return torch.cat([self.outputs(model, _batches(each)).flatten(0, 1)[: len(each)] for each in chunks])

    def _views(self, models: Tensor, layer: str) -> list[Tensor]:
        """The layer's weight and bias."""
        places = [(self._starts[name], self._shapes[name]) for name in (f"{layer}.weight", f"{layer}.bias")]
        return [models.narrow(-1, start, shape.numel()).view(-1, *shape) for start, shape in places]

    def _convolved(self, models: Tensor, inputs: Tensor) -> tuple[list[PooledConvolution], Tensor]:
        """The convolutions' passes, and the inputs of the first linear layer."""
        if not self._paddings:
            return [], inputs
        passes, images = [], samples_last(inputs)
        for name, padding in self._paddings.items():
            weight, bias = self._views(models, name)
            passes.append(PooledConvolution(images, weight, bias, padding))
            images = passes[-1].output
        return passes, images.flatten(1, 3).mT[:, : inputs.shape[1]].contiguous()

    def blend_gradients(
        self, models: Tensor, inputs: Tensor, labels: Tensor, loss: Loss, rows: Tensor, keep: float
    ) -> None:
        passes, features = self._convolved(models, inputs)
        signal = self._dense.blend_gradients(models, features, labels, loss, rows, keep, bool(passes))
        if signal is None:
            return
        output = passes[-1].output
        signal = samples_last(signal).reshape(output.shape).mul_(output.sign())
        for name in reversed(self._paddings):
            *gradients, signal = passes.pop().backward(signal, to_input=bool(passes))
            for view, gradient in zip(self._views(rows, name), gradients, strict=True):
                view.mul_(keep).add_(gradient)


def _batches(inputs: Tensor) -> Tensor:
    """Padded batches of a client's usual size, which is what the kernels share out between threads."""
    return torch.cat([inputs, inputs.new_zeros(-len(inputs) % 32, *inputs.shape[1:])]).unflatten(0, (-1, 32))


def _kind(layer: nn.Module) -> str:
    """The layer's class name, if its options are those that the direct path implements."""
    match layer:
        case nn.Conv2d(stride=(1, 1), dilation=(1, 1), groups=1, padding_mode="zeros", padding=(int(p), q)):
            size = layer.kernel_size
            plain = p == q < size[0] == size[1] and layer.bias is not None
        case nn.MaxPool2d(kernel_size=2, stride=2, padding=0, dilation=1, ceil_mode=False):
            plain = True
        case nn.Linear(bias=Tensor()) | nn.ReLU() | nn.Flatten(start_dim=1, end_dim=-1):
            plain = True
        case _:
            plain = False
    name = type(layer).__name__
    return name if plain and type(layer) is getattr(nn, name, None) else "other"
