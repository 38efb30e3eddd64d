"""A loss and a metric, checked against one data set and fitted to it."""

import math
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..dataset import Dataset
from .losses import Loss, class_logits
from .metrics import Accuracy, Metric
from .multi_label import HarmOverLabels, OverLabels, loss_for_labels, metric_for_labels

_KINDS = {False: "classification", True: "regression"}


class Task:
    """Raises ValueError if the loss or the metric does not fit the data."""

    def __init__(
        self, dataset: Dataset, loss: str | Loss = "cross_entropy", metric: str | Metric = "accuracy"
    ) -> None:
        loss, metric = Loss.parse(loss), Metric.parse(metric)
        for method in (metric, loss):
            if method.regression != dataset.regression:
                raise ValueError(
                    f"the {method.kind} {method} is for {_KINDS[method.regression]}, and the labels of "
                    f"{dataset.name} are {'quantities' if dataset.regression else 'classes'}"
                )
        self.dataset, self._accuracy = dataset, Accuracy()
        if sets := dataset.label_sets:
            self.loss, self.metric = loss_for_labels(loss, dataset, sets), metric_for_labels(metric, dataset)
            self._accuracy = metric_for_labels(Accuracy(), dataset)
        else:
            self.loss, self.metric = loss.for_data(dataset), metric.for_data(dataset)
        self.widths = self.loss.widths(dataset.classes)
        self.needed_classes = self.metric.needed_classes(dataset)
        if sets:
            self._check_labels()
        else:
            self._check_classes()

    def _check_labels(self) -> None:
        dataset = self.dataset
        for part, labels in (("test", dataset.test_labels), ("training", dataset.train_labels)):
            shares = dataset.truth(labels).mean(0)
            for label in self.metric.scored(dataset) if isinstance(self.metric, OverLabels) else []:
                if shares[label] in (0, 1):
                    raise ValueError(
                        f"{'every' if shares[label] else 'no'} sample in the {part} set of {dataset.name} "
                        f"has the label {dataset.class_names[label]!r}, so {self.title} has no value. "
                        "Add samples, leave that label out, or choose another metric."
                    )

    def _check_classes(self) -> None:
        dataset = self.dataset
        for part, labels, least, fix in (
            ("test", dataset.test_labels, 1, "raise data.test_share"),
            # One goes to the validation set.
            ("training", dataset.train_labels, 2, "merge it with another class"),
        ):
            for label in self.needed_classes:
                if (found := np.count_nonzero(labels == label)) < least:
                    raise ValueError(
                        f"the {part} set of {dataset.name} has {'only one' if found else 'no'} sample of the "
                        f"class {dataset.names_of_classes[label]!r}, and {self.title} needs {least} or more "
                        f"there. Add samples of it, {fix}, or choose another metric."
                    )

    @property
    def title(self) -> str:
        return self.metric.title(self.dataset)

    @cached_property
    def harm(self) -> Loss:
        harm, sets = self.metric.harm(self.dataset), self.dataset.label_sets
        label = self.metric.label if isinstance(self.metric, OverLabels) else None
        return HarmOverLabels(harm, sets, label) if sets else harm

    @property
    def commonest_share(self) -> float | None:
        """The test accuracy of always giving the commonest answer. Regression has none."""
        dataset, truth = self.dataset, self.dataset.truth(self.dataset.test_labels)
        return None if dataset.regression else self._accuracy.trivial(torch.tensor(truth), dataset.classes)

    @property
    def measures(self) -> dict[str, Metric | None]:
        """What a run records, by the name of its column. Regression has no accuracy."""
        accuracy = {"accuracy": None if self.dataset.regression else self._accuracy}
        return accuracy | ({} if self.metric == self._accuracy else {"score": self.metric})

    def scores(self, outputs: Tensor, labels: np.ndarray) -> list[float]:
        """Each of the `measures`, for a model's outputs and the labels as the data set has them."""
        mean, deviation = self.dataset.target_scale
        outputs, truth = outputs.cpu(), torch.tensor(self.dataset.truth(labels))
        outputs = (
            outputs[:, 0].double() * deviation + mean if self.dataset.regression else class_logits(outputs)
        )
        return [each.score(outputs, truth) if each else math.nan for each in self.measures.values()]

    def diverged_scores(self) -> list[float]:
        return [each.diverged(self.dataset.classes) if each else math.nan for each in self.measures.values()]

    def mirrored(self, labels: Tensor) -> Tensor:
        """Classes in reverse order, each of several labels flipped, or targets reflected about their mean."""
        return self._twice_the_middle - labels

    @cached_property
    def _twice_the_middle(self) -> float:
        dataset = self.dataset
        if dataset.regression:
            return 2 * float(dataset.scaled_labels(dataset.train_labels).mean())
        return (len(dataset.label_sets.table) if dataset.label_sets else dataset.classes) - 1
