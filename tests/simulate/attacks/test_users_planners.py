"""Users' attacks that ask for `state`, `parameters`, `loss` and `probe`."""

import io
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from byzgame.simulate import Attack, aggregate, craft, estimate_payoff, parse_attack
from byzgame.simulate.checks.contract import check
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

pytestmark = pytest.mark.usefixtures("own_names")
EXAMPLE = Path(__file__).parents[3] / "examples/own_attack/my_attacks.py"
SMALL = Setting(model="mlp(hidden=[8])", clients=9, byzantine=2, f=2, rounds=5)


def train(federation, rule, attack, state=None, until=None):
    training = Training(federation, rule, attack, state)
    while not training.finished and training.round != until:
        training.step()
    return training


def test_the_model_the_loss_and_the_probe_are_those_of_the_run(digits):
    federation, seen = Federation(digits, SMALL, 0), {}

    def spy(honest, parameters, loss, probe):
        seen.update(parameters=parameters.clone(), output=probe(3 * honest[:2]))
        seen["gradient"] = torch.autograd.grad(loss(parameters.requires_grad_()), parameters)[0]
        probe(-honest[0])
        return 3 * honest[:2]

    start, end = federation.network.initial, train(federation, "foolsgold", spy, until=1).parameters
    assert torch.equal(seen["parameters"], start)
    torch.testing.assert_close(end, start - 0.5 * seen["output"])
    gradient, (inputs, labels) = torch.zeros(1, len(start)), federation.attackers_samples
    federation.network.blend_gradients(start, inputs[None], labels[None], gradient, 0.0)
    torch.testing.assert_close(seen["gradient"], gradient[0])


def test_the_probe_of_a_mix_is_its_expectation_and_a_name_chooses_the_rule(cloud):
    def echo(honest, probe):
        return probe(honest[:2] + 5)

    honest, name = cloud(9, 4), parse_attack(echo).name
    outputs = [aggregate(rule, np.vstack([honest, honest[:2] + 5]), f=2) for rule in ("mean", "median")]
    sent = craft(f"{name}(mix(mean, median, p=[0.25, 0.75]))", honest, h=2)
    assert sent[0] == pytest.approx(0.25 * outputs[0] + 0.75 * outputs[1])
    with pytest.raises(ValueError, match=r"Name one, as in echo\(median\)"):
        craft(echo, honest, h=2)
    attacks = ["echo", "echo(mean)", "echo(median)"]
    alpha = estimate_payoff([honest], rules=["mean", "median"], attacks=attacks, h=2).alpha.to_numpy()
    assert alpha[0] == pytest.approx(np.diag(alpha[1:]))
    assert alpha[1, 0] != pytest.approx(alpha[2, 0])


def test_any_plain_state_survives_a_checkpoint(digits):
    seen = []

    def collector(honest, state, round):
        seen.append(repr(state))
        state.setdefault("rounds", []).append((round, round / 3, None, "x"))
        state[7] = {"sum": honest[0, :2] + state.get(7, {"sum": 0})["sum"], "array": np.arange(round)}
        return honest[0]

    players, file = (Federation(digits, SMALL, 0), "median", collector), io.BytesIO()
    np.savez(file, **train(*players, until=2).checkpoint())
    file.seek(0)
    train(*players, state=np.load(file))
    train(*players)
    assert seen[:5] == seen[5:]
    assert "(3, 1.0, None, 'x')" in seen[-1]


def test_a_state_that_no_checkpoint_could_hold_is_refused(cloud):
    def hoarder(honest, state):
        state["seen"] = range(3)
        return honest[0]

    with pytest.raises(ValueError, match="put a range in its state"):
        craft(hoarder, cloud(5, 3), h=1)


def test_the_offered_names_can_still_be_settings(cloud):
    def older(honest, loss, state=2, probe=None):
        return honest[0] * 0 + loss + state + (10 if probe is None else 0)

    assert craft(f"{parse_attack(older).name}(loss=100, state=3)", cloud(5, 2), h=1).tolist() == [[113, 113]]
    assert craft("older(100, 3)", cloud(5, 2), h=1).tolist() == [[113, 113]]


def test_a_name_with_a_target_and_settings_parses_back():
    def aimed(honest, state, probe, scale, shift=0):
        return honest[0]

    name = Attack.adopt(aimed).name
    for call in ("(scale=3)", "(median, scale=3, shift=1)"):
        attack = parse_attack(name + call)
        assert (parse_attack(str(attack)), attack.scale, attack.asks_for("state")) == (attack, 3, True)
    assert str(attack.target()) == "median"


def test_the_example_is_short_keeps_the_contract_and_does_harm(digits):
    attack = parse_attack(runpy.run_path(str(EXAMPLE))["uphill"])
    assert len(EXAMPLE.read_text("utf-8").splitlines()) <= 20
    assert [
        each.fault for each in check(attack, 3, shrink=False) if each.fault and each.clause.required
    ] == []
    federation = Federation(
        digits,
        replace(SMALL, model="mlp(hidden=[16])", split="dirichlet(0.5)", rounds=30, learning_rate=0.2),
        0,
    )
    clean, attacked = (train(federation, "multi_krum", each).result().curve for each in ("none", attack))
    assert attacked.test_accuracy.iloc[-1] < clean.test_accuracy.iloc[-1] - 0.05
