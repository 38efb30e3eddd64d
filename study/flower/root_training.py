"""The server's own updates, from the user's functions that train on its clean data."""

from collections.abc import Callable, Sequence
from logging import getLogger

from flwr.app import ArrayRecord
from torch import Tensor

from ...simulate import Rule
from .replies import GlobalModel


class RootTraining:
    """Calls only the functions that the rule has a use for, and refuses a rule that lacks one."""

    def __init__(
        self,
        rule: Rule,
        train: Callable[[ArrayRecord], ArrayRecord] | None,
        train_classes: Callable[[ArrayRecord], Sequence[ArrayRecord]] | None,
    ) -> None:
        if rule.needs_class_roots and train_classes is None:
            raise ValueError(
                f"{rule} needs the server's own update on each class of clean data. Pass class_train_fn."
            )
        if rule.needs_root and train is None and train_classes is None:
            raise ValueError(f"{rule} needs the server's own update from clean data. Pass root_train_fn.")
        self._train = train if rule.needs_root or rule.needs_class_roots else None
        stands_in = rule.needs_root and train is None
        self._train_classes = train_classes if rule.needs_class_roots or stands_in else None

    def updates(self, model: GlobalModel) -> dict[str, Tensor]:
        """This round's `root` and `class_roots`, as far as there are any."""
        known = {}
        if self._train:
            trained = self._train(ArrayRecord(dict(model.arrays)))
            if not isinstance(trained, ArrayRecord):
                raise ValueError(f"root_train_fn must return an ArrayRecord, not {type(trained).__name__}")
            known["root"] = _root_update(model, trained)
        if self._train_classes:
            each = self._train_classes(ArrayRecord(dict(model.arrays)))
            if not (
                isinstance(each, Sequence) and each and all(isinstance(one, ArrayRecord) for one in each)
            ):
                raise ValueError("class_train_fn must return a list with an ArrayRecord for each class")
            known["class_roots"] = _class_updates(model, each)
        return known


def _root_update(model: GlobalModel, trained: ArrayRecord) -> Tensor:
    try:
        model.read(trained, row := model.layout.rows(1)[0])
    except ValueError as error:
        raise ValueError(f"root_train_fn returned weights that cannot be used: {error}") from None
    return row


def _class_updates(model: GlobalModel, trained: Sequence[ArrayRecord]) -> Tensor:
    """A class whose weights cannot be used sits the round out."""
    rows, usable = model.layout.rows(len(trained)), 0
    for place, arrays in enumerate(trained):
        try:
            model.read(arrays, rows[usable])
            usable += 1
        except ValueError as error:
            getLogger("flwr").warning(
                "aggregate_train: left out class %d of class_train_fn: %s", place, error
            )
    if not usable:
        raise ValueError("class_train_fn returned no weights that can be used")
    return rows[:usable]
