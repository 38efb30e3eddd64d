"""The data split, the attackers, the sampled clients and the initial model for one seed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from ..core.streams import Stream
from ..data.dataset import Dataset
from ..data.poisoning import Poisoning
from ..data.resident import Resident
from ..data.samples import evenly_mixed, first_of_each, with_first
from ..data.splits import Natural, Split
from ..models.built_in import Model
from ..models.closed_form import Views
from ..models.network import Network
from .setting import Setting

# The samples on which attackers foresee training.
POOLED_SAMPLES = 1024
# All runs draw the same batches, so their places are kept, up to this many bytes.
_KEPT_DRAWS = 1 << 23


@dataclass(frozen=True)
class RootPools:
    """The member who holds a `whole` root set, and those who each hold one of its `classes`.

    `shares` says how common each of those classes is, and a root loss is taken on the `samples`.
    """

    whole: range
    classes: range
    shares: Tensor
    samples: tuple[Tensor, Tensor]


class Federation:
    """Nothing here depends on a rule or an attack, so all runs on one federation are paired.

    Members are numbered with the honest clients first, then the attackers, then the server with its root
    data, then the other members of the `RootPools`. The server knows the clients by `ids`, which are
    shuffled. In a regression, the quantiles of the target stand in for classes.
    """

    def __init__(
        self, dataset: Dataset, setting: Setting, seed: int, device: torch.device | str = "cpu"
    ) -> None:
        setting.check(dataset, [], [])
        self.setting, self.device, self.classes = setting, torch.device(device), dataset.classes
        self.stream, self.task = Stream.from_seed(seed), setting.task(dataset)
        self._classes = classes = dataset.train_classes
        self.honest, self.server = setting.clients - setting.byzantine, setting.clients

        random = self.stream.child("split").numpy()
        held_out = np.cumsum([setting.validation_samples(dataset), setting.root_samples])
        shuffled, split = random.permutation(len(dataset.train_labels)), Split.parse(setting.split)
        owners = dataset.owners if isinstance(split, Natural) else None
        # A metric that needs a rare class must find it in every seed's validation set.
        if self.task.needed_classes:
            shuffled = evenly_mixed(shuffled, classes)
        if owners is not None:
            shuffled = shuffled[first_of_each(owners[shuffled]).argsort(kind="stable")]
        if self.task.needed_classes:
            shuffled = with_first(shuffled, classes, self.task.needed_classes)
        if (
            setting.backdoor
            and not (victims := setting.backdoor.victims(classes))[shuffled[: held_out[0]]].any()
        ):
            shuffled = with_first(shuffled, classes, [*self.task.needed_classes, classes[victims][0]])
        validation, root, dealt = np.split(shuffled, held_out)
        self.ids = self.stream.child("attackers").numpy().permutation(setting.clients)
        shards = split.deal((classes if owners is None else owners)[dealt], self.ids, random, self.honest)
        self.shards = [dealt[shards[client]] for client in self.ids] + [root]
        self.validation_indices = validation
        self.sizes = np.array([len(shard) for shard in self.shards])
        self._hold(self.shards + self._root_shards(classes, validation, root))
        self._drawn: dict[tuple[int, int, bytes], np.ndarray] = {}
        self._room_for_draws = _KEPT_DRAWS

        self.data = data = Resident.of(dataset, self.device)
        self.validation, self.root, self.test = data.samples_at(validation), data.samples_at(root), data.test
        # Metrics take the labels as they are stored, and losses take them scaled.
        self.scored_sets = [
            (self.validation[0], dataset.train_labels[validation]),
            (self.test[0], dataset.test_labels),
        ]
        module = Model.parse(setting.model).build(
            dataset.shape, self.task.widths[0], self.stream.child("model")
        )
        example = torch.tensor(dataset.standardised[0][: min(2, setting.batch_size)])
        self.network = Network(module, self.device, example, self.task.loss)
        self.parameters = len(self.network.initial)

    def _root_shards(self, labels: np.ndarray, validation: np.ndarray, root: np.ndarray) -> list[np.ndarray]:
        """Each class of the root data, then all the attackers' data, then those classes of it.

        For a class that the attackers lack, their best guess is the whole of their data.
        """
        present, own = np.unique(labels[root]), np.concatenate([root[:0], *self.shards[self.honest : -1]])
        counts = (labels[np.concatenate([root, validation])][:, None] == present).sum(0)
        self._class_shares = torch.as_tensor(counts / max(1, counts.sum()), device=self.device)
        guessed = [own[labels[own] == label] for label in present]
        guessed = [shard if len(shard) else own for shard in guessed]
        # The attackers' data are as uneven as any client's, so they even them out to imitate the root set.
        evened = [
            np.resize(shard, round(len(own) * count / counts.sum()))
            for shard, count in zip(guessed, counts, strict=True)
        ]
        return [
            *(root[labels[root] == label] for label in present),
            np.concatenate([own[:1], *evened]),
            *guessed,
        ]

    def _hold(self, shards: list[np.ndarray]) -> None:
        self._counts = np.array([len(shard) for shard in shards])
        self._samples, self._starts = np.concatenate(shards), self._counts.cumsum() - self._counts

    @cached_property
    def root_pools(self) -> RootPools:
        return self._pools(self.server, self.root)

    @cached_property
    def guessed_pools(self) -> RootPools:
        """What attackers who lack the root data put in its place."""
        return self._pools(self.root_pools.classes.stop, self.attackers_samples)

    def _pools(self, first: int, samples: tuple[Tensor, Tensor]) -> RootPools:
        classes = range(first + 1, first + 1 + len(self._class_shares))
        return RootPools(range(first, first + 1), classes, self._class_shares, samples)

    def sample(self, round: int) -> np.ndarray:
        """The members that take part in a round, in order."""
        clients, n = self.setting.clients, self.setting.n
        if n == clients:
            return np.arange(clients)
        return np.sort(self.stream.child("sampling", round).numpy().choice(clients, n, replace=False))

    def drawn(self, members: np.ndarray, round: int, step: int) -> np.ndarray:
        """The places in the training set of a batch for each member, drawn with replacement."""
        key = round, step, members.astype(np.int64, copy=False).tobytes()
        if (index := self._drawn.get(key)) is None:
            random = self.stream.child("batches", round, step).numpy()
            draws = random.random((members.max(initial=0) + 1, self.setting.batch_size))[members]
            offsets = (draws * self._counts[members, None]).astype(np.int64)
            index = self._samples[self._starts[members, None] + offsets]
            if self._room_for_draws > 0:
                self._drawn[key] = index
                self._room_for_draws -= index.nbytes + len(key[-1]) + 400
        return index

    def batch(
        self, members: np.ndarray, round: int, step: int, poisoning: str | None = None
    ) -> tuple[Tensor, Tensor]:
        """A batch for each member. The attackers apply the `poisoning`."""
        inputs, labels = self.data.samples_at(self.drawn(members, round, step))
        if poisoning:
            self.poison(inputs, labels, members, poisoning)
        return inputs, labels

    def poison(self, inputs: Tensor, labels: Tensor, members: np.ndarray, poisoning: str) -> None:
        """Change the attackers' part of the members' batches in place."""
        own = slice(int(np.searchsorted(members, self.honest)), None)
        inputs[own], labels[own] = Poisoning.parse(poisoning).apply(inputs[own], labels[own], self.task)

    @cached_property
    def attackers_samples(self) -> tuple[Tensor, Tensor]:
        """A draw from all the attackers' data, in which each class that they hold is equally likely."""
        own = np.concatenate(self.shards[self.honest : self.server])
        labels = self._classes[own]
        chances = 1 / np.bincount(labels)[labels]
        drawn = (
            self.stream.child("attackers' samples")
            .numpy()
            .choice(own, POOLED_SAMPLES, p=chances / chances.sum())
        )
        return self.data.samples_at(drawn)

    def label_counts(self) -> np.ndarray:
        """clients × classes: how many samples of each class each client holds."""
        return np.array(
            [np.bincount(self._classes[shard], minlength=self.classes) for shard in self.shards[:-1]]
        )

    def refreshed(self, parameters: Tensor, buffers: Views, round: int) -> Views:
        """The buffers after a round. No client has a say: the server runs the model on its own inputs."""
        inputs = self.validation[0]
        for step in range(self.setting.local_steps or 1):
            stream = self.stream.child("buffers", round, step)
            index = self.data.tensor(stream.numpy().integers(len(inputs), size=self.setting.batch_size))
            key = self.keys(stream.child("key"), np.array(0))
            buffers = self.network.buffers_after(parameters, inputs[index], buffers, key)
        return buffers

    def keys(self, stream: Stream, members: np.ndarray) -> Tensor | None:
        if not self.network.random:
            return None
        return self.data.tensor(stream.keys(members.max(initial=0) + 1)[members])
