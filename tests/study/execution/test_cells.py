"""A stored result is known by everything that affects it, and by nothing else."""

import json
from dataclasses import replace

import pytest

from byzgame.simulate import Attack, Rule, load_plugins, payoff
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.algorithms import LocalSGD, Momentum
from byzgame.simulate.training.setting import Setting
from byzgame.study.execution.cells import Cell, Trial
from byzgame.study.execution.store import Store

CALLER = """
from byzgame.simulate import aggregate

def outer(updates):
    return aggregate("in" + "ner", updates)
"""


@pytest.fixture(autouse=True)
def forget_own_names(monkeypatch):
    for family in (Rule, Attack):
        monkeypatch.setattr(family, "registry", dict(family.registry))


def keys():
    trial = Trial("data", Setting(), 0, "cpu")
    cells = {
        "plain": Cell(trial, "alie", "krum"),
        "nested": Cell(trial, "she(nnm(median))", "krum"),
        "payoff": Cell(trial, "alie", "krum", 2),
        "attacked": Cell(trial, "alie", "krum", 2, attacked=True),
    }
    return {name: cell.key for name, cell in cells.items()}


@pytest.mark.parametrize(
    ("method", "stale"),
    [
        (Rule.registry["median"], {"nested", "attacked"}),
        (Rule.registry["fedavg"], {"payoff"}),
        (Attack.registry["alie"], {"plain", "payoff", "attacked"}),
        (payoff, {"payoff", "attacked"}),
        (Training, {"plain", "nested", "payoff", "attacked"}),
        (Momentum, {"plain", "nested", "payoff", "attacked"}),
        (LocalSGD, set()),
        (Rule.registry["rfa"], set()),
    ],
)
def test_a_new_revision_renews_just_the_cells_that_use_the_method(method, stale, monkeypatch):
    before = keys()
    monkeypatch.setattr(method, "REVISION", method.REVISION + 1)
    assert {name for name, key in keys().items() if key != before[name]} == stale


def test_a_new_version_and_later_fields_at_their_defaults_change_no_key():
    trial = Trial("data", Setting(), 0, "cpu")
    assert Cell(replace(trial, byzgame="9.0"), "alie", "krum").key == keys()["plain"]
    assert list(trial.identity["setting"])[-1] == "inclusion"
    other = replace(trial, setting=Setting(algorithm="local_sgd(2)"))
    assert Cell(other, "alie", "krum").key != keys()["plain"]


def test_a_plugin_that_calls_another_files_rule_follows_that_file(compute, tmp_path):
    (tmp_path / "outer.py").write_text(CALLER)
    study = {"plugins": [str(tmp_path / name) for name in ("outer.py", "inner.py")], "seeds": 1}
    study |= {"rules": ["outer", "mean", "median"], "attacks": ["ipm"], "training": {"rounds": 1}}
    study |= {"payoff": {"rounds": 1, "best_responses": 0}, "federation": {"clients": 5}}
    for rule, body in (("mean", "updates.mean(0)"), ("median", "updates.median(0).values")):
        (tmp_path / "inner.py").write_text(f"def inner(updates):\n    return {body}\n")
        alpha = compute(study, train=False).alpha().loc["ipm"]
        assert alpha["outer"] == pytest.approx(alpha[rule], rel=1e-4)


def test_only_searches_against_a_plain_function_follow_the_frugal_search(tmp_path):
    (tmp_path / "own.py").write_text("def own(updates):\n    return updates.mean(0)\n")
    load_plugins(tmp_path / "own.py")
    pairs = [("she(own)", "own"), ("she(nnm(own))", "median"), ("she(median)", "own"), ("ipm", "own")]
    cells = [Cell(Trial("data", Setting(), 0, "cpu"), *pair) for pair in pairs]
    assert ["frugal search" in cell.revisions for cell in cells] == [True, True, False, False]


def test_a_plugin_that_calls_a_built_in_rule_follows_its_revision(tmp_path, monkeypatch):
    (tmp_path / "outer.py").write_text(CALLER)
    load_plugins(tmp_path / "outer.py")
    cell = Cell(Trial("data", Setting(), 0, "cpu"), "none", "outer")
    monkeypatch.setattr(Rule.registry["rfa"], "REVISION", 99)
    assert replace(cell).key != cell.key


@pytest.mark.parametrize(
    "change",
    [
        {},
        None,
        [],
        {"round": []},
        {"test_accuracy": [0.1]},
        {"test_accuracy": [0.1, None]},
        {"rounds_over_f": None},
    ],
    ids=str,
)
def test_a_cell_with_valid_json_and_a_hollow_result_is_computed_again(tmp_path, change):
    cell, store = Cell(Trial("data", Setting(), 0, "cpu"), "none", "mean"), Store(tmp_path)
    result = {"round": [0, 9], "validation_accuracy": [0.1, 0.8], "test_accuracy": [0.1, 0.7]}
    result |= {"validation_score": [0.1, 0.8], "test_score": [0.1, 0.7]}
    result |= {"diverged_at": None, "rounds_over_f": 0, "dropped_updates": 0}
    store.write(cell, result)
    assert store.read(cell) == result
    (file,) = tmp_path.glob("cells/*/*.json")
    file.write_text(
        json.dumps(json.loads(file.read_text()) | {"result": result | change if change else change})
    )
    assert (store.read(cell), store.damaged) == (None, 1)
