"""Runs that release 0afb2ad began go on here, and end where they ended there.

With that release installed in place of this checkout, running this file writes `released/`.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from byzgame.simulate.data.backdoor import Backdoor, stamp_of
from byzgame.simulate.data.named import load_dataset
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

FOLDER = Path(__file__).with_name("released")
SMALL = Setting(
    model="mlp(hidden=[2])", clients=7, byzantine=2, f=2, rounds=6, evaluations=2, root_samples=40
)
RUNS = {
    "rsa": ("fltrust", "mimic(warmup=4)", {"rsa": 0.01}),
    "fedadam": ("deskew(median)", "drift(window=2)", {"optimizer": "fedadam", "learning_rate": 0.01}),
    "watcher": ("hedge(median, mean)", "watcher(median, krum)", {"knows_root": False}),
    "backdoor": ("centered_clipping", "dba", {"sampled": 5, "backdoor": True}),
}


def players(name):
    (rule, attack, change), digits = RUNS[name], load_dataset()
    change = change | ({"backdoor": Backdoor(3, stamp_of(None, digits, 3))} if "backdoor" in change else {})
    return Federation(digits, replace(SMALL, **change), 0), rule, attack


def advanced(run, round):
    while run.round < round:
        run.step()
    return run


@pytest.mark.parametrize("name", RUNS)
def test_a_run_goes_on_from_the_releases_checkpoint(name):
    from byzgame.analysis.results.formats import former_checkpoint
    from byzgame.simulate.engine.run import Training

    stored = dict(np.load(FOLDER / f"{name}.npz"))
    end, run = stored.pop("end"), Training(*players(name), former_checkpoint(stored))
    assert run.round == 3
    assert np.linalg.norm(advanced(run, 6).parameters.numpy() - end) < 0.01 * np.linalg.norm(
        end - stored["parameters"]
    )


if __name__ == "__main__":
    from byzgame.simulate.training.run import Training

    for name in RUNS:
        state = advanced(run := Training(*players(name)), 3).state()
        np.savez_compressed(FOLDER / name, **state, end=advanced(run, 6).parameters.numpy())
