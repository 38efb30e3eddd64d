"""The losses that clients minimise."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from ...core.arguments import NonNegativeFloat
from ...core.fixed import constant
from ...core.names import Named
from ...kernels.dense import SoftmaxSlope
from ..dataset import Dataset


class Loss(Named, kind="loss"):
    @property
    def regression(self) -> bool:
        """Whether it is for labels that are quantities, and not classes."""
        return False

    def widths(self, classes: int) -> tuple[int, ...]:
        """How many outputs a model may have for each sample. A model that asks is told the first."""
        return (1,) if self.regression else (classes,)

    def for_data(self, dataset: Dataset) -> Self:
        """The loss with what it needs from the data filled in. Raises ValueError if it does not fit."""
        return self

    @abstractmethod
    def of_samples(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The loss of each sample. The outputs have one more axis than the labels, at the end."""

    def slope(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """The gradient of each sample's loss with respect to its outputs."""
        with torch.enable_grad():
            leaf = outputs.detach().requires_grad_()
            return torch.autograd.grad(self.of_samples(leaf, labels).sum(), leaf)[0]

    def softmax_slope(self, classes: int) -> SoftmaxSlope | None:
        """The slope for this many outputs, if it has the form that the CPU's kernel computes by itself."""
        return None


def class_logits(outputs: Tensor) -> Tensor:
    """A logit for each class. A single logit is that of the second of two classes against the first."""
    return functional.pad(outputs, (1, 0)) if outputs.shape[-1] == 1 else outputs


@dataclass(frozen=True)
class ClassWeighted(Loss):
    """Each sample's loss is multiplied by the weight of its class."""

    weights: Literal["balanced"] | tuple[NonNegativeFloat, ...] | None = None

    def for_data(self, dataset: Dataset) -> Self:
        if self.weights == "balanced":
            counts = np.bincount(dataset.train_labels, minlength=dataset.classes)
            weights = counts.sum() / np.count_nonzero(counts) / np.maximum(counts, 1)
            return replace(self, weights=tuple(weights.tolist()))
        if self.weights is not None and (len(self.weights) != dataset.classes or not any(self.weights)):
            raise ValueError(
                f"{self} needs a weight for each of the {dataset.classes} classes of {dataset.name}, and not "
                "all may be 0. List them in the order of the classes, or write weights='balanced'."
            )
        return self

    def _weighted(self, values: Tensor, labels: Tensor) -> Tensor:
        return values if self.weights is None else values * constant(self.weights, values)[labels]


@dataclass(frozen=True)
class CrossEntropy(ClassWeighted, name="cross_entropy"):
    """Minus the logarithm of the probability that the logits give to the true class."""

    def of_samples(self, outputs: Tensor, labels: Tensor) -> Tensor:
        losses = functional.cross_entropy(outputs.flatten(0, -2), labels.flatten(), reduction="none")
        return self._weighted(losses.view(labels.shape), labels)

    def slope(self, outputs: Tensor, labels: Tensor) -> Tensor:
        labels = labels[..., None]
        return self._weighted(
            outputs.softmax(-1).scatter_add_(-1, labels, outputs.new_full(labels.shape, -1)), labels
        )

    def softmax_slope(self, classes: int) -> SoftmaxSlope | None:
        # A subclass may have changed the loss.
        if type(self) is not CrossEntropy or isinstance(self.weights, str):
            return None
        return SoftmaxSlope(self.weights or (1.0,) * classes)


@dataclass(frozen=True)
class BinaryCrossEntropy(ClassWeighted, name="binary_cross_entropy"):
    """Cross-entropy on one logit, which is that of the second of two classes."""

    def widths(self, classes: int) -> tuple[int, ...]:
        return (1,)

    def for_data(self, dataset: Dataset) -> Self:
        if dataset.classes != 2:
            raise ValueError(
                f"{self.name} needs two classes, and {dataset.name} has {dataset.classes}. Use cross_entropy."
            )
        return super().for_data(dataset)

    def of_samples(self, outputs: Tensor, labels: Tensor) -> Tensor:
        losses = functional.binary_cross_entropy_with_logits(
            outputs[..., 0], labels.to(outputs.dtype), reduction="none"
        )
        return self._weighted(losses, labels)


@dataclass(frozen=True)
class SquaredError(Loss, name="mse"):
    """The squared difference between the one output and the target."""

    @property
    def regression(self) -> bool:
        return True

    def of_samples(self, outputs: Tensor, labels: Tensor) -> Tensor:
        return (outputs[..., 0] - labels).square()
