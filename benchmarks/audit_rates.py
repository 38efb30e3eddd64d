"""How often the audit flags honest clients, and which attackers it finds, in simulated federations."""

import itertools
from dataclasses import replace

import torch
from measure import print_table

from byzgame.simulate.audit import audit
from byzgame.simulate.data.named import load_dataset
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

SEEDS = range(100, 110)
USUAL = Setting(model="mlp(hidden=[32])", split="dirichlet(0.5)", clients=20, byzantine=1, f=2, rounds=60)
SPLITS = ("iid", "dirichlet(0.5)", "dirichlet(0.1)", "classes(2)")
MODES = {"momentum": {}, "local steps": {"local_steps": 3, "learning_rate": 0.05}}
ATTACKS = ("sign_flip(scale=50)", "sign_flip", "gaussian", "ipm(epsilon=2)", "label_flip", "alie(z=1.5)")
ATTACKS += ("she(median)", "lookahead(median)")
digits = load_dataset("digits")


def recording(setting, seed, rule, attack):
    """Every sixth round as it was sent. The attacker's row is the last."""
    run, rounds = Training(Federation(digits, setting, seed), rule, attack, evaluate=False), []
    exchange = run.exchange

    class Recorder(type(exchange)):
        def serve(self, scene, forgery, *rest):
            rounds.append((range(scene.n), torch.cat([scene.honest.rows, forgery.values(scene)])))
            return super().serve(scene, forgery, *rest)

    run.exchange = Recorder(**vars(exchange))
    while not run.finished:
        run.step()
    return rounds[5::6]


def flagged(rounds):
    return audit(rounds)["reasons"].map(bool).to_numpy()


def false_alarms():
    for split, (mode, changes) in itertools.product(SPLITS, MODES.items()):
        setting = replace(USUAL, split=split, **changes)
        recordings = [recording(setting, seed, "fedavg", "none") for seed in SEEDS]
        whole = torch.tensor([flagged(each).mean() for each in recordings]).mean()
        single = torch.tensor([flagged([one]).mean() for each in recordings for one in each]).mean()
        yield {"split": split, "clients send": mode, "10 rounds": f"{whole:.1%}", "1 round": f"{single:.1%}"}


def found():
    for attack in ATTACKS:
        hits = sum(flagged(recording(USUAL, seed, "median", attack))[-1] for seed in SEEDS)
        yield {"the one attacker plays": f"`{attack}`", "flagged in": f"{hits} of {len(SEEDS)} runs"}


if __name__ == "__main__":
    print_table("Honest clients who were flagged", list(false_alarms()))
    print_table("Attackers who were flagged", list(found()))
