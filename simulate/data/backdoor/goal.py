"""What the attackers want: that stamped samples are taken for the target class."""

from dataclasses import dataclass
from typing import Any

from ...core.names import suggestion
from ..dataset import Dataset
from .stamps import Stamp

_LISTED_CLASSES = 30


@dataclass(frozen=True)
class Backdoor:
    """Attackers poison the `share` of their victims, from round `start` to the one before `stop`."""

    target: int
    stamp: Stamp
    source: int | None = None
    share: float = 0.3
    start: int = 0
    stop: int | None = None

    def __str__(self) -> str:
        said = {key: value for key, value in vars(self).items() if value is not None}
        return ", ".join(f"{key}={value}" for key, value in said.items())

    def victims(self, labels: Any) -> Any:
        """Marks the samples that the backdoor should turn: the source class, or else all but the target."""
        return labels != self.target if self.source is None else labels == self.source

    def acts_in(self, round: int) -> bool:
        return self.start <= round and (self.stop is None or round < self.stop)

    def check(self, dataset: Dataset, rounds: int) -> None:
        if self.source == self.target:
            raise ValueError("backdoor.source is the target class. Choose another, or leave it out.")
        for part, labels in (("training", dataset.train_labels), ("test", dataset.test_labels)):
            if not self.victims(labels).any():
                kind = "outside the target class" if self.source is None else "of the source class"
                raise ValueError(f"the {part} set of {dataset.name} has no sample {kind}, so none to stamp")
        if not self.start < (rounds if self.stop is None else self.stop) <= rounds:
            raise ValueError(
                f"the backdoor's rounds are impossible: start must be below stop, and stop at most the "
                f"{rounds} rounds of training. Rounds count from 0."
            )


def class_named(name: int | str, dataset: Dataset, key: str) -> int:
    """A class by its label in the data or, where the labels are words, also by its number."""
    if dataset.regression:
        raise ValueError(f"{key} must be a class, and a regression has none. Leave out [backdoor].")
    if dataset.label_sets:
        raise ValueError(
            f"{key} must be a sample's one class, and here it may have several. Leave out [backdoor]."
        )
    names = dataset.names_of_classes
    if str(name) in names:
        return names.index(str(name))
    numbered = any(each.lstrip("-").isdigit() for each in names)
    if isinstance(name, int) and not numbered and 0 <= name < len(names):
        return name
    few = len(names) <= _LISTED_CLASSES
    offer = suggestion(str(name), names) if few else f"They run from {names[0]!r} to {names[-1]!r}."
    raise ValueError(f"{key} = {name!r} is none of the {len(names)} classes of {dataset.name}. {offer}")
