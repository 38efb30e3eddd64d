"""The metrics by which a model is judged. scikit-learn defines them, and computes all but accuracy."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from importlib import import_module
from typing import Any, ClassVar, Literal, Self

import numpy as np
import torch
from torch import Tensor

from ...core.names import Named, suggestion
from ..dataset import Dataset
from .harms import BalancedDoubt, Doubt, DoubtOfClass, Misranking, RelativeError, log_odds
from .losses import Loss

# A class as a name gives it: its text, or the number or truth value that the data has for it.
ClassName = str | int | float | bool
# The names of two classes of which the second is the positive one by custom.
_USUAL_PAIRS = (("0", "1"), ("-1", "1"), ("false", "true"), ("no", "yes"), ("negative", "positive"))
# Exactly as sure as a float64 probability can be.
_CERTAIN = 1000.0


def _sklearn() -> Any:
    """Imported on first use, since it is slow to load and accuracy does without it."""
    return import_module("sklearn.metrics")


class Metric(Named, kind="metric"):
    """It scores samples × classes logits against class numbers, or predictions against targets.

    Where a sample may have several labels, it gets samples × labels truth values in place of class numbers.
    """

    TITLE: ClassVar[str] = ""
    # A percentage is reported in points. A share runs up to 1, and a quantity has units of its own.
    SCALE: ClassVar[Literal["percentage", "share", "quantity"]] = "percentage"

    @property
    def regression(self) -> bool:
        """Whether it is for labels that are quantities, and not classes."""
        return False

    @property
    def higher_is_better(self) -> bool:
        return True

    @abstractmethod
    def score(self, outputs: Tensor, labels: Tensor) -> float:
        """One number for the model's outputs on a whole set of samples, on the CPU."""

    def title(self, dataset: Dataset) -> str:
        """Its name within a sentence."""
        return self.TITLE or self.name

    def for_data(self, dataset: Dataset) -> Self:
        """The metric with its classes given as numbers. Raises ValueError if it does not fit the data."""
        return self

    def needed_classes(self, dataset: Dataset) -> list[int]:
        """The classes without which a set of samples has no score."""
        if dataset.label_sets:
            return np.flatnonzero(np.bincount(dataset.train_classes) > 1).tolist()
        return [] if self.regression else np.union1d(dataset.train_labels, dataset.test_labels).tolist()

    def trivial(self, labels: Tensor, classes: int) -> float:
        """The score of a model that ignores its inputs, and knows only how these labels are distributed."""
        if self.regression:
            return self.score(labels.mean().expand(len(labels)), labels)
        if labels.ndim == 2:
            odds = labels.double().mean(0).logit().clamp(-_CERTAIN, _CERTAIN)
            return self.score(odds.expand(len(labels), -1), labels)
        shares = labels.bincount(minlength=classes).double() / len(labels)
        return self.score(shares.log().clamp(min=-_CERTAIN).expand(len(labels), -1), labels)

    def perfect(self, labels: Tensor, classes: int) -> float:
        if self.regression:
            return self.score(labels, labels)
        if labels.ndim == 2:
            return self.score(_CERTAIN * (2 * labels.double() - 1), labels)
        outputs = torch.zeros(len(labels), classes, dtype=torch.float64)
        return self.score(outputs.scatter_(1, labels[:, None], _CERTAIN), labels)

    def diverged(self, classes: int) -> float:
        """The score that a run is given once it has diverged."""
        return 0.0

    def harm(self, dataset: Dataset) -> Loss:
        """A smooth loss that rises as this metric gets worse. Attackers who look ahead climb it."""
        if self.regression:
            return RelativeError(float(dataset.scaled_labels(dataset.train_labels).std()) or 1.0)
        return BalancedDoubt()


@dataclass(frozen=True)
class Accuracy(Metric, name="accuracy"):
    """The share of samples whose largest output is the true class."""

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float((outputs.numpy().argmax(1) == labels.numpy()).mean())

    def needed_classes(self, dataset: Dataset) -> list[int]:
        return []

    def diverged(self, classes: int) -> float:
        return 1 / classes

    def harm(self, dataset: Dataset) -> Loss:
        return Doubt()


def _recalls(outputs: Tensor, labels: Tensor, classes: Any) -> np.ndarray:
    return _sklearn().recall_score(labels.numpy(), outputs.argmax(1).numpy(), labels=classes, average=None)


@dataclass(frozen=True)
class BalancedAccuracy(Metric, name="balanced_accuracy"):
    """The mean of the classes' recalls."""

    TITLE = "balanced accuracy"

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float(_recalls(outputs, labels, np.unique(labels.numpy())).mean())


@dataclass(frozen=True)
class WorstClassAccuracy(Metric, name="worst_class_accuracy"):
    """The lowest of the classes' recalls."""

    TITLE = "worst-class accuracy"

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float(_recalls(outputs, labels, np.unique(labels.numpy())).min())


def _class_number(name: ClassName, dataset: Dataset, metric: Metric) -> int:
    names = [each.casefold() for each in dataset.names_of_classes]
    wanted = (name if isinstance(name, str) else str(name).removesuffix(".0")).casefold()
    if names.count(wanted) > 1:
        raise ValueError(f"{metric} fits two classes of {dataset.name} that differ in case. Rename one.")
    if wanted not in names:
        offer = suggestion(wanted, names)[:400]
        raise ValueError(f"{metric} names a class that {dataset.name} does not have. {offer}")
    return names.index(wanted)


@dataclass(frozen=True)
class Recall(Metric, name="recall"):
    """The share of the samples of the class `label` that the model finds."""

    label: ClassName

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float(_recalls(outputs, labels, [self.label])[0])

    def title(self, dataset: Dataset) -> str:
        return f"recall of {dataset.names_of_classes[int(self.label)]!r}"

    def for_data(self, dataset: Dataset) -> Self:
        return replace(self, label=_class_number(self.label, dataset, self))

    def needed_classes(self, dataset: Dataset) -> list[int]:
        return [int(self.label)]

    def trivial(self, labels: Tensor, classes: int) -> float:
        # Always answering this class would score 100%, so the guess is a random one.
        return 1 / classes

    def harm(self, dataset: Dataset) -> Loss:
        return DoubtOfClass(int(self.label))


@dataclass(frozen=True)
class OneAgainstRest(Metric):
    """The score of the `positive` class against the rest or, with none, the mean over the classes."""

    SCALE = "share"

    positive: ClassName | None = None

    @abstractmethod
    def _of_class(self, outputs: Tensor, labels: Tensor, classes: list[int]) -> list[float]: ...

    def _scored(self, labels: Tensor) -> list[int]:
        return labels.unique().tolist() if self.positive is None else [int(self.positive)]

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float(np.mean(self._of_class(outputs, labels, self._scored(labels))))

    def title(self, dataset: Dataset) -> str:
        if self.positive is None:
            return f"macro {self.TITLE}"
        return f"{self.TITLE} for {dataset.names_of_classes[int(self.positive)]!r}"

    def for_data(self, dataset: Dataset) -> Self:
        if self.positive is not None:
            return replace(self, positive=_class_number(self.positive, dataset, self))
        if dataset.classes > 2:
            return self
        usual = tuple(name.casefold() for name in dataset.names_of_classes) in _USUAL_PAIRS
        first_is_rarer = 2 * dataset.train_labels.sum() > len(dataset.train_labels)
        return replace(self, positive=0 if first_is_rarer and not usual else 1)

    def needed_classes(self, dataset: Dataset) -> list[int]:
        if self.positive is None:
            return super().needed_classes(dataset)
        others = np.bincount(dataset.train_labels, minlength=dataset.classes)
        others[int(self.positive)] = -1
        return [int(self.positive), int(others.argmax())]


@dataclass(frozen=True)
class F1(OneAgainstRest, name="f1"):
    """The harmonic mean of precision and recall."""

    TITLE = "F1"

    def _of_class(self, outputs: Tensor, labels: Tensor, classes: list[int]) -> list[float]:
        return _sklearn().f1_score(labels.numpy(), outputs.argmax(1).numpy(), labels=classes, average=None)

    def trivial(self, labels: Tensor, classes: int) -> float:
        # The best constant answer is the commonest of the classes that are scored.
        shares = labels.bincount(minlength=classes)[self._scored(labels)].double() / len(labels)
        return float((2 * shares / (1 + shares)).max()) / len(shares)


class Ranking(OneAgainstRest):
    """A metric of the order of the samples, whatever the threshold."""

    SKLEARN_FUNCTION: ClassVar[str]

    def _of_class(self, outputs: Tensor, labels: Tensor, classes: list[int]) -> list[float]:
        function, scores = getattr(_sklearn(), self.SKLEARN_FUNCTION), log_odds(outputs.double()).numpy()
        return [function((labels == label).numpy(), scores[:, label]) for label in classes]

    def harm(self, dataset: Dataset) -> Loss:
        return Misranking()


@dataclass(frozen=True)
class AUC(Ranking, name="auc"):
    """The area under the ROC curve."""

    TITLE, SKLEARN_FUNCTION = "AUC", "roc_auc_score"

    def title(self, dataset: Dataset) -> str:
        # Of two classes, either one gives the same area.
        return self.TITLE if dataset.classes == 2 else super().title(dataset)


@dataclass(frozen=True)
class AveragePrecision(Ranking, name="average_precision"):
    """The area under the curve of precision against recall, taken in steps."""

    TITLE, SKLEARN_FUNCTION = "average precision", "average_precision_score"


class RegressionMetric(Metric):
    SCALE = "quantity"
    SKLEARN_FUNCTION: ClassVar[str]

    @property
    def regression(self) -> bool:
        return True

    @property
    def higher_is_better(self) -> bool:
        return self.SCALE == "share"

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        return float(getattr(_sklearn(), self.SKLEARN_FUNCTION)(labels.numpy(), outputs.numpy()))

    def diverged(self, classes: int) -> float:
        return -math.inf if self.higher_is_better else math.inf


@dataclass(frozen=True)
class RMSE(RegressionMetric, name="rmse"):
    """The root of the mean squared error, in the target's units."""

    TITLE, SKLEARN_FUNCTION = "RMSE", "root_mean_squared_error"


@dataclass(frozen=True)
class MAE(RegressionMetric, name="mae"):
    """The mean absolute error, in the target's units."""

    TITLE, SKLEARN_FUNCTION = "MAE", "mean_absolute_error"

    def trivial(self, labels: Tensor, classes: int) -> float:
        return self.score(labels.median().expand(len(labels)), labels)


@dataclass(frozen=True)
class R2(RegressionMetric, name="r2"):
    """The share of the targets' variance that the predictions explain."""

    TITLE, SKLEARN_FUNCTION, SCALE = "R²", "r2_score", "share"
