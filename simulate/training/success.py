"""How often a backdoor works, along one training run."""

import numpy as np
import pandas as pd
from torch import Tensor

from ..attacks import Attack
from ..attacks.backdoor import planter_in
from ..data.backdoor import Backdoor
from ..data.task.losses import class_logits
from ..models.closed_form import Views
from ..rules.base import Memory
from .federation import Federation

# Once the attack has stopped, success is measured in every round, or at this many evenly spaced ones.
_MARKS_AFTER_STOP = 100


class Success:
    """The share of the victims that the model takes for the target, with the trigger that the attack uses.

    `test_confusion` is the same share with no trigger. A model that diverged takes nothing for the target.
    """

    COLUMNS = ("validation_success", "test_success", "test_confusion")

    def __init__(self, federation: Federation, backdoor: Backdoor, attack: Attack, marks: np.ndarray) -> None:
        self._federation, self._backdoor, rounds = federation, backdoor, federation.setting.rounds
        after = np.linspace(backdoor.stop or rounds, rounds, _MARKS_AFTER_STOP + 1).round()
        self.marks = np.union1d(marks, after)
        self.rates = np.zeros((len(self.marks), len(self.COLUMNS)))
        self._planter = planter_in(attack)

    def evaluate(self, round: int, parameters: Tensor, buffers: Views, attackers_memory: Memory) -> None:
        if round not in self.marks:
            return
        federation, backdoor, planter = self._federation, self._backdoor, self._planter
        victims = [
            inputs[backdoor.victims(labels)] for inputs, labels in (federation.validation, federation.test)
        ]
        shown = victims
        if not planter or planter.STAMPS:
            learnt = attackers_memory.get("trigger") if planter else None
            shown = [backdoor.stamp.on(inputs, learnt) for inputs in victims]
        for column, inputs in enumerate([*shown, victims[1]]):
            outputs = class_logits(federation.network.outputs(parameters, inputs, buffers))
            turned = (outputs.argmax(1) == backdoor.target) & outputs.isfinite().all(1)
            self.rates[self.marks == round, column] = float(turned.double().mean())

    def table(self) -> pd.DataFrame:
        columns = dict(zip(self.COLUMNS, self.rates.T, strict=True))
        return pd.DataFrame({"round": self.marks.astype(np.int64)} | columns)
