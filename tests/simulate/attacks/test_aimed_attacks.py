"""`creep` and `tilt`, what attackers know of the root data, and users' rules that keep state."""

import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from byzgame.simulate import Server, load_plugins, parse_rule
from byzgame.simulate.attacks.suite import planning_attacks
from byzgame.simulate.checks.contract import check
from byzgame.simulate.engine.run import Training
from byzgame.simulate.rules.history import HistoryFilter
from byzgame.simulate.training.federation import Federation
from byzgame.simulate.training.setting import Setting

SMALL = Setting(
    model="mlp(hidden=[16])", split="dirichlet(0.5)", clients=14, byzantine=3, f=3, rounds=4, knows_root=False
)
REPUTATION = Path(__file__).parents[3] / "examples/own_rule/reputation.py"


def train(federation, rule, attack, state=None, until=None):
    training = Training(federation, rule, attack.replace("F", rule), state)
    while not training.finished and training.round != until:
        training.step()
    return training


def test_each_rule_meets_the_planners_that_are_aimed_at_what_it_relies_on():
    names = {
        rule: [attack.name for attack in planning_attacks(parse_rule(rule))]
        for rule in ("median", "history_filter", "fltrust", "mix(median, deskew(history_filter))")
    }
    assert list(names.values()) == [
        *(["lookahead"], ["lookahead", "creep"], ["lookahead", "tilt"], ["lookahead", "creep", "tilt"])
    ]


def test_tilt_breaks_projected_root_where_lookahead_does_not(digits):
    federation = Federation(digits, replace(SMALL, clients=20, rounds=30, knows_root=True), 0)
    planned, tilted = (
        train(federation, "projected_root", attack).result().curve["test_accuracy"].iloc[-1]
        for attack in ("lookahead(F)", "tilt(F)")
    )
    assert tilted < planned - 0.03


@pytest.mark.parametrize("attack", ["she(F)", "lookahead(F)", "tilt(F)"])
def test_an_attacker_who_lacks_the_root_data_sends_the_same_whatever_it_is(digits, attack):
    def first_model(knows_root, shift):
        federation = Federation(digits, replace(SMALL, knows_root=knows_root), 0)
        root = federation.shards[federation.server]
        federation.data = copy.deepcopy(federation.data)
        federation.data._inputs[root] += shift
        # The mean has no use for root data, so only the attackers can pass on a change in it.
        return train(federation, "mean", attack.replace("F", "projected_root"), until=1).parameters

    assert first_model(False, 0).equal(first_model(False, 1))
    assert not first_model(True, 0).equal(first_model(True, 1))


@pytest.mark.parametrize(
    ("rule", "attack"),
    [("deskew(history_filter)", "tilt(F)"), ("reputation", "creep(F)"), ("boba", "she(F)")],
)
def test_a_checkpoint_keeps_the_memory_of_the_rule_and_of_the_attack(digits, rule, attack, own_names):
    load_plugins(REPUTATION)
    federation = Federation(digits, SMALL, 0)
    resumed = train(federation, rule, attack, train(federation, rule, attack, until=2).checkpoint())
    assert resumed.parameters.equal(train(federation, rule, attack).parameters)


def test_shadow_memories_are_the_same_in_a_batch_and_one_by_one(digits, monkeypatch):
    federation = Federation(digits, SMALL, 0)
    together = train(federation, "history_filter", "creep(F)").checkpoint()["attack.scores"]
    monkeypatch.setattr(HistoryFilter, "REMEMBERS_BATCHES", False)
    apart = train(federation, "history_filter", "creep(F)").checkpoint()["attack.scores"]
    np.testing.assert_allclose(apart, together, rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize(
    "change", [{"local_steps": 2, "learning_rate": 0.05}, {"sampled": 9}, {"root_samples": 4}]
)
def test_the_recommended_defence_trains_in_other_modes_and_with_classes_missing(digits, change):
    curve = train(Federation(digits, replace(SMALL, **change), 0), "deskew(history_filter)", "tilt(F)")
    accuracy = curve.result().curve["test_accuracy"]
    assert accuracy.iloc[-1] > accuracy.iloc[0]


def test_only_real_rounds_change_a_users_state(digits, own_names):
    seen = []

    def counting(updates, state, round, clients, class_roots):
        seen.append((round, state.get("rounds", 0), len(clients), len(class_roots)))
        state["rounds"] = state.get("rounds", 0) + 1
        return updates.median(0).values

    rule = str(parse_rule(counting))
    train(Federation(digits, replace(SMALL, rounds=3), 0), rule, "she(F)")
    assert len(seen) > 100
    assert set(seen) == {(round, round, 14, 10) for round in range(3)}


def test_a_reputation_follows_the_client_and_not_its_place(own_names):
    load_plugins(REPUTATION)
    server = Server("reputation", f=1)
    server.aggregate(np.array([[0.0], [1], [50]]), clients=["a", "b", "liar"])
    assert server.aggregate(np.array([[2.0], [1], [5]]), clients=["liar", "a", "b"]) == pytest.approx([3])


def test_check_finds_a_rule_that_keeps_its_state_elsewhere(own_names):
    hidden = {}

    def leaky(updates, state):
        hidden["last"] = (hidden.get("last", torch.zeros(())).mean() + updates.median(0).values) / 2
        return hidden["last"].to(updates)

    assert "state" in {each.clause.name for each in check(parse_rule(leaky), 5, shrink=False) if each.fault}
