"""A user's file in a study and in `byzgame check`."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from byzgame.simulate import Attack, Rule
from byzgame.study import load_run
from byzgame.study.execution import cell_results

EXAMPLE = Path(__file__).parents[3] / "examples" / "own_rule"
STUDY = """
plugins = ["my_rules.py", "my_attacks.py"]
seeds = 2
rules = ["median", "nnm(near_median)"]
attacks = ["alie", "opposite", "she(nnm(near_median))"]
model.name = "mlp(hidden=[8])"
federation = { clients = 7, byzantine = 1 }
training = { rounds = 2, evaluations = 1 }
payoff = { rounds = 1, best_responses = 0 }
feedback = { attacks = ["opposite"], mixes = [] }
"""


@pytest.fixture(autouse=True)
def forget_own_names(monkeypatch):
    for family in (Rule, Attack):
        monkeypatch.setattr(family, "registry", dict(family.registry))


@pytest.fixture
def study(tmp_path):
    shutil.copy(EXAMPLE / "my_rules.py", tmp_path)
    (tmp_path / "my_attacks.py").write_text("def opposite(honest):\n    return -honest.mean(0)\n")
    (tmp_path / "study.toml").write_text(STUDY)
    return tmp_path / "study.toml"


def test_workers_get_the_source_and_not_the_path(study, compute, own_study, tmp_path, monkeypatch):
    # Functions that have no file travel beside those that have one.
    own_study["plugins"] = [str(tmp_path / file) for file in ("my_rules.py", "my_attacks.py")]
    own_study["rules"].append("nnm(near_median)")
    own_study["attacks"] += ["opposite", "she(nnm(near_median))"]
    alone = compute(own_study, out=tmp_path / "alone")

    def without_the_files(missing, tasks_for=cell_results.tasks_for):
        for file in tmp_path.glob("*.py"):
            file.unlink()
        return tasks_for(missing)

    monkeypatch.setattr(cell_results, "tasks_for", without_the_files)
    shared = compute(own_study, workers=2)
    assert shared.failures.empty
    assert "nnm(near_median)" in set(shared.trainings["rule"])
    for table in ("payoff", "curves"):
        pd.testing.assert_frame_equal(getattr(shared, table), getattr(alone, table), check_exact=True)


def test_an_edit_recomputes_only_the_cells_that_use_the_file(study, compute, computed, tmp_path):
    before = compute(study, train=False).outcomes[0].matrix.table
    computed.clear()
    (tmp_path / "my_attacks.py").write_text("def opposite(honest):\n    return honest.mean(0)\n")
    after = compute(study, train=False).outcomes[0].matrix.table
    assert ({cell.attack for cell in computed}, len(computed)) == ({"opposite"}, 8)
    assert (after != before).any(axis=1).tolist() == [False, True, False]


def test_a_function_that_raises_costs_only_its_own_cells(study, compute, tmp_path):
    (tmp_path / "my_attacks.py").write_text("def opposite(honest):\n    return honest[99]\n")
    run = compute(study, train=False)
    assert set(run.failures["attack"]) == {"opposite"}
    assert "opposite raised IndexError" in run.failures["error"][0]
    assert set(run.payoff["attack"]) == {"alie", "she(nnm(near_median))"}


def test_the_example_is_short_and_its_rule_is_a_column_of_the_game(byzgame, tmp_path):
    assert len((EXAMPLE / "my_rules.py").read_text("utf-8").splitlines()) < 15
    assert byzgame("payoff", EXAMPLE / "study.toml", "--out", tmp_path, "--workers", 1).status == 0
    assert pd.read_csv(tmp_path / "alpha.csv", index_col=0).loc["she(near_median)", "near_median"] > 0
    assert "near_median" in load_run(tmp_path).outcomes[0].game.defense.index
    assert "How bad can each rule get?" in (tmp_path / "report.html").read_text("utf-8")


def test_the_strongest_attacks_join_when_asked_for(study, compute):
    study.write_text(
        'seeds = 1\nrules = ["median", "multi_krum"]\nattacks = ["she(median)", "strongest(median)"]\n'
        "training.rounds = 2\npayoff = { rounds = 1, best_responses = 0, strongest = true }"
    )
    alpha = compute(study, train=False).outcomes[0].matrix.table
    assert (
        alpha.idxmax().tolist() == alpha.index[1:].tolist() == ["strongest(median)", "strongest(multi_krum)"]
    )


def test_check_passes_a_sound_rule_and_an_attack(study, byzgame):
    files = [
        word for name in ("my_rules.py", "my_attacks.py") for word in ("--plugins", study.with_name(name))
    ]
    for name, kind in (("near_median", "rule"), ("opposite", "attack")):
        status, out, _ = byzgame("check", name, *files)
        assert (status, out.splitlines()[0], "BROKEN" in out) == (0, f"The {kind} {name}", False)


def test_check_prints_the_smallest_round_that_breaks_a_rule(byzgame):
    status, out, _ = byzgame("check", "mean")
    assert status == 1
    smallest = "n = 3, f = 1, d = 1, float32 honest [0] honest [0] attacker [10000] the output is [3333.33]"
    assert smallest in " ".join(out.split())


def test_check_says_how_to_name_a_function_of_ones_own(byzgame):
    status, _, err = byzgame("check", "my_rule")
    assert (status, "add --plugins" in err) == (2, True)
    assert "cannot read absent.py" in byzgame("check", "my_rule", "--plugins", "absent.py").err
