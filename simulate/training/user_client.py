"""A user's own training function as a client algorithm."""

import inspect
from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from ..core.in_memory.snapshot import Snapshot
from ..core.source_file import InFile
from .algorithms import ClientAlgorithm, LocalSGD, LocalWork

# What the function is given, if it has arguments of these names and no value for them.
OFFERED = (
    "loss",
    "learning_rate",
    "momentum",
    "weight_decay",
    "batch_size",
    "local_steps",
    "round",
    "client",
)


class UserClient(ClientAlgorithm):
    """`function(model, inputs, labels)` trains a copy of the server's model on one client's samples.

    The client sends how far that moved the model. Attackers who look ahead take it for `steps` of SGD.
    """

    name = "user_client"
    SENDS_MOVES = True
    RUN_BY_RUN = "it is a plain function, which trains one client at a time"

    def __init__(self, source: InFile | Snapshot, steps: int) -> None:
        self.source, self._steps = source, steps
        self._name = f"{source} #{source.digest[:16]}, {steps} steps"
        try:
            function, arguments = source.get()
            signature = inspect.signature(function)
            later = list(signature.parameters.values())[3:]
            unset = {each.name for each in later if each.default is each.empty} - arguments.keys()
            self._asked = [key for key in OFFERED if key in unset]
            signature.bind("model", "inputs", "labels", **arguments, **dict.fromkeys(self._asked))
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"the client {source} does not work: {str(error).rstrip('.')}. It is called with a model, "
                f"inputs and labels, and may ask for {', '.join(OFFERED)}."
            ) from None

    def __str__(self) -> str:
        return self._name

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UserClient) and str(other) == self._name

    def __hash__(self) -> int:
        return hash(self._name)

    def updates(self, work: LocalWork) -> tuple[Tensor, Tensor]:
        assert work.one_by_one, "only the round calls it, since attackers foresee its smoothed form"
        return work.one_by_one(self._train), work.kept

    def _train(self, model: nn.Module, inputs: Tensor, labels: Tensor, known: Mapping[str, Any]) -> nn.Module:
        function, arguments = self.source.get()
        known = {"local_steps": self._steps, **known}
        try:
            result = function(model, inputs, labels, **arguments, **{key: known[key] for key in self._asked})
        except Exception as error:  # The user's code may raise anything.
            raise ValueError(f"the client {self.source} raised {type(error).__name__}: {error}") from error
        # Training functions often return their loss, and then the model that they were given counts.
        if isinstance(result, Mapping) and result.keys() >= dict(model.named_parameters()).keys():
            model.load_state_dict(result, strict=False)
        return result if isinstance(result, nn.Module) else model

    @property
    def batches(self) -> int:
        return self._steps

    def smoothed(self, momentum: float) -> tuple[ClientAlgorithm, float, float]:
        return LocalSGD(self._steps), momentum, 1.0
