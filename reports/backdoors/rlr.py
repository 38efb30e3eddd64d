"""Train RLR's example under attack, and write the curves: python rlr.py [RULE ...]

`byzgame run rlr.toml` trains the same two runs, and others that the comparison does not need.
"""

import sys
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch

from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.study.planning.plan import make_plans
from byzgame.study.planning.prepare import load_study

HERE = Path(__file__).parent
TABLE = HERE / "tables/rlr.csv"
RULES = ["rlr(threshold=4)", "fedavg"]
ATTACK = "backdoor"
MEASURES = ["test_accuracy", "test_success", "test_confusion"]


def growing_curves(federation: Federation, rule: str) -> Iterator[pd.DataFrame]:
    """The curves so far, after every round."""
    training = Training(federation, rule, ATTACK)
    while not training.finished:
        training.step()
        result = training.result()
        assert result.successes is not None
        table = (100 * result.curve.merge(result.successes).set_index("round")[MEASURES]).round(2)
        print(rule, training.round, *table.loc[training.round], flush=True)
        yield pd.concat({(rule, ATTACK): table}, names=["rule", "attack"]).reset_index()


if __name__ == "__main__":
    torch.set_num_threads(1)
    (plan,) = make_plans(*load_study(HERE / "rlr.toml"))
    federation = Federation(plan.dataset, plan.setting, plan.seeds[0])
    for rule in sys.argv[1:] or RULES:
        for curves in growing_curves(federation, rule):
            stored = pd.read_csv(TABLE)
            pd.concat([stored[stored["rule"] != rule], curves]).to_csv(TABLE, index=False)
