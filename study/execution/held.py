"""What a worker keeps from one task to the next."""

from collections.abc import Hashable, Sequence

from ...simulate.data.dataset import Dataset
from ...simulate.training.federation import Federation
from .cells import Trial


class Held:
    """The federations of the last task. `runs_that_fit` has an entry where a device ran out of memory."""

    def __init__(self) -> None:
        self._federations: dict[tuple[Trial, Dataset, str], Federation] = {}
        self.runs_that_fit: dict[Hashable, int] = {}

    def federations(
        self, trials: Sequence[Trial], dataset: Dataset, device: str, keep_others: bool = False
    ) -> list[Federation]:
        """One for each trial. Others go as these are built, so that the data never leaves the device."""
        held, keys = self._federations, [(trial, dataset, device) for trial in trials]
        for key in keys:
            if built := key not in held:
                held[key] = Federation(dataset, key[0].setting, key[0].seed, device)
            if built or not keep_others:
                self._federations = held = {each: own for each, own in held.items() if each in keys}
        return [held[key] for key in keys]

    def clear(self) -> None:
        self._federations.clear()
        self.runs_that_fit.clear()


HELD = Held()
