"""Tasks in which a sample has any number of labels. A model gives a logit for each, against its absence."""

from dataclasses import dataclass, replace

import numpy as np
from torch import Tensor
from torch.nn import functional

from ...core.fixed import constant
from ..dataset import Dataset
from ..label_sets import LabelSets
from .losses import BinaryCrossEntropy, Loss, class_logits
from .metrics import Accuracy, Metric, OneAgainstRest, Recall, WorstClassAccuracy
from .user_functions import UserLoss, UserMetric


def loss_for_labels(loss: Loss, dataset: Dataset, sets: LabelSets) -> Loss:
    """The loss as it takes the numbers of sets of labels. Raises ValueError if it is for one label."""
    if isinstance(loss, UserLoss):
        return loss.for_data(dataset)
    if not isinstance(loss, BinaryCrossEntropy):
        raise ValueError(
            f"the loss {loss} is for one label, and a sample of {dataset.name} may have several. "
            "Use binary_cross_entropy, or leave task.loss out."
        )
    marks = sets.table[dataset.train_labels]
    if isinstance(loss.weights, str):
        return LabelEntropy(sets, tuple(((~marks).sum(0) / np.maximum(marks.sum(0), 1)).tolist()))
    if loss.weights is not None and len(loss.weights) != marks.shape[1]:
        raise ValueError(f"{loss} needs a weight for each of the {marks.shape[1]} labels of {dataset.name}")
    return LabelEntropy(sets, loss.weights)


def metric_for_labels(metric: Metric, dataset: Dataset) -> Metric:
    """The metric as it takes samples × labels truth values. Raises ValueError if it does not fit them."""
    if isinstance(metric, UserMetric):
        return metric.for_data(dataset)
    if isinstance(metric, Recall):
        named = metric.for_data(dataset)
        return OverLabels(Recall(1), int(named.label), named.title(dataset))
    if isinstance(metric, OneAgainstRest):
        label = None if metric.positive is None else int(metric.for_data(dataset).positive or 0)
        title = (
            f"macro {metric.TITLE}" if label is None else f"{metric.TITLE} for {dataset.class_names[label]!r}"
        )
        return OverLabels(replace(metric, positive=1), label, title)
    return OverLabels(metric, None, metric.title(dataset))


class _Derived:
    """A study names the loss or the metric that it is made from, so it has no arguments to check."""

    def __post_init__(self) -> None:
        pass


@dataclass(frozen=True)
class LabelEntropy(_Derived, Loss):
    """The mean of the labels' binary cross-entropies. A label's weight counts where a sample has it."""

    sets: LabelSets
    weights: tuple[float, ...] | None

    def widths(self, classes: int) -> tuple[int, ...]:
        return self.sets.table.shape[1:]

    def of_samples(self, outputs: Tensor, labels: Tensor) -> Tensor:
        marks = self.sets.marks(labels).to(outputs.dtype)
        losses = functional.binary_cross_entropy_with_logits(outputs, marks, reduction="none")
        if self.weights is not None:
            losses = losses * (1 + marks * (constant(self.weights, outputs) - 1))
        return losses.mean(-1)


@dataclass(frozen=True)
class HarmOverLabels(_Derived, Loss):
    """A harm for two classes, on one `label` or else as a mean over all."""

    harm: Loss
    sets: LabelSets
    label: int | None = None

    def of_samples(self, outputs: Tensor, labels: Tensor) -> Tensor:
        chosen = slice(None) if self.label is None else slice(self.label, self.label + 1)
        logits, marks = outputs[..., chosen].mT, self.sets.marks(labels)[..., chosen].mT
        return self.harm.of_samples(logits[..., None], marks.long()).mean(-2)


@dataclass(frozen=True)
class OverLabels(_Derived, Metric):
    """A metric for two classes, on one `label` or else over all of them."""

    binary: Metric
    label: int | None = None
    called: str = "accuracy"

    def __post_init__(self) -> None:
        object.__setattr__(self, "SCALE", self.binary.SCALE)

    def title(self, dataset: Dataset) -> str:
        return self.called

    def scored(self, dataset: Dataset) -> list[int]:
        """The labels that have no score unless some samples have them and some do not."""
        if isinstance(self.binary, Accuracy):
            return []
        return list(range(len(dataset.class_names))) if self.label is None else [self.label]

    def _columns(self, marks: Tensor) -> list[int]:
        """A small validation set may lack a label, which then has no rank and no recall."""
        every = list(range(marks.shape[1])) if self.label is None else [self.label]
        varied = [label for label in every if marks[:, label].any() and not marks[:, label].all()]
        return varied if varied and not isinstance(self.binary, Accuracy) else every

    def _combined(self, scores: list[float]) -> float:
        return float(min(scores) if isinstance(self.binary, WorstClassAccuracy) else np.mean(scores))

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        pairs = ((class_logits(outputs[:, [at]]), labels[:, at].long()) for at in self._columns(labels))
        return self._combined([self.binary.score(*pair) for pair in pairs])

    def trivial(self, labels: Tensor, classes: int) -> float:
        return self._combined([self.binary.trivial(labels[:, at].long(), 2) for at in self._columns(labels)])

    def diverged(self, classes: int) -> float:
        return self.binary.diverged(2)

    def needed_classes(self, dataset: Dataset) -> list[int]:
        return [] if isinstance(self.binary, Accuracy) else super().needed_classes(dataset)

    def harm(self, dataset: Dataset) -> Loss:
        return self.binary.harm(dataset)
