"""A data set as tensors on one device, held once however many federations draw on it."""

import math
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor

from ..core.fixed import shapes_are_fixed
from .categories import OneHotRows
from .dataset import Dataset

# NumPy fetches fewer numbers than this sooner than torch's threads do.
_SHARED_BETWEEN_THREADS = 1 << 18


class Resident:
    """Inputs as a model gets them, and labels as a loss does."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        train, test = dataset.standardised
        self.device, self._sample_size = device, math.prod(dataset.shape)
        self._inputs = train if isinstance(train, OneHotRows) else self.tensor(train)
        self._labels = self.tensor(dataset.scaled_labels(dataset.train_labels))
        self.test = self.tensor(test), self.tensor(dataset.scaled_labels(dataset.test_labels))

    @staticmethod
    def of(dataset: Dataset, device: torch.device) -> "Resident":
        """The one that is in use already, if any is."""
        return _IN_USE.get((dataset, device)) or _IN_USE.setdefault(
            (dataset, device), Resident(dataset, device)
        )

    def tensor(self, array: np.ndarray) -> Tensor:
        return torch.as_tensor(array, device=self.device)

    @property
    def stored(self) -> tuple[Tensor, Tensor] | None:
        """The training set's inputs and labels, unless each batch's categories are spread out on the host."""
        return None if isinstance(self._inputs, OneHotRows) else (self._inputs, self._labels)

    def samples_at(self, index: np.ndarray | Tensor) -> tuple[Tensor, Tensor]:
        """Copies of the training set's inputs and labels at these places."""
        inputs, labels, places = self._inputs, self._labels, torch.as_tensor(index, device=self.device)
        if isinstance(inputs, OneHotRows):
            return self.tensor(inputs[places.cpu().numpy()]), labels[places]
        if (
            inputs.is_cpu
            and not shapes_are_fixed()
            and places.numel() * self._sample_size < _SHARED_BETWEEN_THREADS
        ):
            index = places.numpy()
            return torch.from_numpy(inputs.numpy().take(index, 0)), torch.from_numpy(
                labels.numpy().take(index, 0)
            )
        return inputs.index_select(0, places.flatten()).unflatten(0, places.shape), labels[places]


_IN_USE: WeakValueDictionary[tuple[Dataset, torch.device], Resident] = WeakValueDictionary()
