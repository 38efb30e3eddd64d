"""A loss or a metric that is a user's function. Each is tried on the data before any work."""

import copy
import math
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from ...core.in_memory.snapshot import Snapshot
from ...core.source_file import InFile
from ...core.streams import Stream
from ..dataset import Dataset
from ..label_sets import LabelSets
from .losses import Loss
from .metrics import Metric

_TRIAL_SAMPLES = 8


class _UsersFunction:
    """It is known by its name and a hash of its file, or of all that it uses."""

    kind: Any

    def __init__(self, source: InFile | Snapshot, regression: bool) -> None:
        self.source, self._regression = source, regression
        self._name = f"{source} #{source.digest[:16]}"

    def __str__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and str(other) == self._name

    def __hash__(self) -> int:
        return hash(self._name)

    @property
    def regression(self) -> bool:
        return self._regression

    def _call(self, first: Any, second: Any) -> Any:
        try:
            function, arguments = self.source.get()
        except ValueError as error:
            raise self._refusal(str(error)) from error
        try:
            return function(first, second, **arguments)
        except Exception as error:  # The user's code may raise anything.
            raise self._refusal(
                f"on arguments of the shapes {tuple(first.shape)} and {tuple(second.shape)} it raised "
                f"{type(error).__name__}: {error}"
            ) from error

    def _refusal(self, cause: str) -> ValueError:
        return ValueError(f"the {self.kind} {self.source} does not work: {cause}")


def _described(result: Any) -> str:
    return f"the shape {tuple(result.shape)}" if hasattr(result, "shape") else type(result).__name__


class UserLoss(_UsersFunction, Loss):
    """`function(outputs, labels)` gives each sample's loss. A single output comes without its axis."""

    name = "user_loss"
    RUN_BY_RUN = "it is a plain function, which may read its tensors"
    _sets: LabelSets | None = None

    def for_data(self, dataset: Dataset) -> Self:
        fitted = copy.copy(self)
        fitted._sets = dataset.label_sets
        return fitted

    def widths(self, classes: int) -> tuple[int, ...]:
        if self._sets:
            return self._sets.table.shape[1:]
        return (2, 1) if classes == 2 and not self.regression else super().widths(classes)

    def of_samples(self, outputs: Tensor, labels: Tensor) -> Tensor:
        flat = labels.flatten().to(outputs.dtype if self.regression else labels.dtype, copy=True)
        truth = self._sets.marks(flat).to(outputs.dtype) if self._sets else flat
        losses = self._call(outputs.flatten(0, -2).squeeze(1).clone(), truth)
        if not isinstance(losses, Tensor) or losses.shape != flat.shape:
            raise self._refusal(
                f"it returned {_described(losses)}, and must return a tensor with a loss for each sample: "
                f"{tuple(flat.shape)}. With torch's losses, pass reduction='none'."
            )
        return losses.reshape(labels.shape)

    def check(self, dataset: Dataset, width: int) -> None:
        """Try it on made-up outputs of the model's width."""
        order = dataset.train_labels.argsort()
        places = order[np.linspace(0, len(order) - 1, _TRIAL_SAMPLES).astype(int)]
        labels = torch.tensor(dataset.scaled_labels(dataset.train_labels[places]))
        random = Stream(("trial",)).torch(torch.device("cpu"))
        outputs = torch.randn(_TRIAL_SAMPLES, width, generator=random, requires_grad=True)
        with torch.enable_grad():
            losses = self.of_samples(outputs, labels)
        if not losses.requires_grad:
            raise self._refusal("its result has no gradient. Compute it with torch, and detach nothing.")
        if not (losses.isfinite().all() and self.slope(outputs, labels).isfinite().all()):
            raise self._refusal("it gives NaN or infinity on random outputs, which are not probabilities.")
        # Several clients' batches go through one call.
        halves = torch.cat(list(map(self.of_samples, outputs.chunk(2), labels.chunk(2))))
        if not torch.allclose(halves, losses, rtol=1e-3, atol=1e-6):
            raise self._refusal("a sample's loss depends on the other samples of its batch, or on chance.")


class UserMetric(_UsersFunction, Metric):
    """`function(labels, predictions)` gives one number. It gets arrays, and probabilities for classes."""

    name = "user_metric"
    SCALE = "quantity"
    _higher_is_better = True

    @property
    def higher_is_better(self) -> bool:
        return self._higher_is_better

    def title(self, dataset: Dataset) -> str:
        return self.source.function

    def score(self, outputs: Tensor, labels: Tensor) -> float:
        if labels.ndim == 2:
            predictions, labels = outputs.double().sigmoid(), labels.long()
        else:
            predictions = outputs if self.regression else outputs.double().softmax(1)
        result = self._call(labels.numpy().copy(), predictions.numpy().copy())
        if not isinstance(result, int | float | np.number | np.ndarray | Tensor) or np.ndim(result):
            raise self._refusal(f"it returned {_described(result)}, and must return one number")
        return self.diverged(0) if math.isnan(result) else float(result)

    def diverged(self, classes: int) -> float:
        return -math.inf if self.higher_is_better else math.inf

    def for_data(self, dataset: Dataset) -> Self:
        """Its direction is the one in which perfect predictions differ from a constant guess."""
        labels = torch.tensor(dataset.truth(dataset.train_labels))
        perfect, trivial = self.perfect(labels, dataset.classes), self.trivial(labels, dataset.classes)
        if not math.isfinite(perfect - trivial) or perfect == trivial:
            raise self._refusal(
                "it must give finite and different scores to perfect predictions and to a constant guess, "
                "which show its direction and its scale."
            )
        self._higher_is_better = perfect > trivial
        return self
