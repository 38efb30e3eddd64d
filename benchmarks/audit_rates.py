"""How often the audit flags honest clients, and which attackers it finds, in simulated federations."""

import itertools
from dataclasses import replace
from unittest import mock

import numpy as np
import torch
from measure import print_table

from byzgame.simulate import Server, audit
from byzgame.simulate.data.named import load_dataset
from byzgame.simulate.engine.run import Training
from byzgame.simulate.geometry.vectors import Vector
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

# The thresholds were chosen on the seeds 0 to 2.
SEEDS = range(100, 110)
USUAL = Setting(model="mlp(hidden=[32])", split="dirichlet(0.5)", clients=12, byzantine=1, f=2, rounds=60)
SPLITS = ("iid", "dirichlet(0.5)", "dirichlet(0.1)", "classes(2)")
MODES = {"momentum": {}, "local steps": {"local_steps": 3, "learning_rate": 0.05}}
ATTACKS = ("sign_flip(scale=50)", "sign_flip", "gaussian", "ipm(epsilon=2)", "alie(z=1.5)")
ATTACKS += ("she(trmean)", "lookahead(trmean)")
digits = load_dataset("digits")


def recording(setting, seed, attack):
    """Every third round under the trimmed mean, as it was sent. The attacker's row is the last."""
    federation, rounds, kept = Federation(digits, setting, seed), [], Server.kept

    def noted(server, step, *rest):
        rounds.append(Vector(step.updates.span, step.updates.weights[0]).values[federation.ids])
        return kept(server, step, *rest)

    run = Training(federation, "trmean", attack, evaluate=False)
    with mock.patch.object(Server, "kept", noted):
        while not run.finished:
            run.step()
    return torch.stack(rounds[2::3])


def flagged(rounds):
    return audit(rounds).clients["reasons"].map(bool).to_numpy()


def unequal(rounds, seed):
    """As if each site did between half and twice the usual amount of work in a round."""
    return rounds * torch.from_numpy(2 ** np.random.default_rng(seed).uniform(-1, 1, (USUAL.clients, 1)))


def by_split():
    for split, (mode, changes) in itertools.product(SPLITS, MODES.items()):
        setting = replace(USUAL, split=split, **changes)
        honest = {seed: recording(setting, seed, "none") for seed in SEEDS}
        reasons = [
            audit(recording(setting, seed, "label_flip")).clients["reasons"].iloc[-1] for seed in SEEDS
        ]
        yield {
            "split": split,
            "clients send": mode,
            "false alarms": f"{np.mean([flagged(each) for each in honest.values()]):.1%}",
            "with unequal work": f"{np.mean([flagged(unequal(honest[seed], seed)) for seed in SEEDS]):.1%}",
            "label flipper found": f"{sum(map(bool, reasons))} of {len(SEEDS)}",
            "by the other reasons alone": sum(bool(set(each) - {"undoes progress"}) for each in reasons),
        }


def by_attack():
    for attack in ATTACKS:
        hits = sum(flagged(recording(USUAL, seed, attack))[-1] for seed in SEEDS)
        yield {"the one attacker plays": f"`{attack}`", "flagged in": f"{hits} of {len(SEEDS)} runs"}


if __name__ == "__main__":
    print_table("Honest clients who were flagged, and label flippers who were found", list(by_split()))
    print_table("Other attackers who were flagged", list(by_attack()))
