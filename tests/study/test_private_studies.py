"""[privacy] in a study file, from its checks to its report, and the gate on a study's verdict."""

import json
from pathlib import Path

import pytest

from byzgame.simulate.privacy.accounting import epsilon_spent
from byzgame.study import load_run, run_study
from byzgame.study.planning.plan import make_plans
from byzgame.study.planning.study_file import parse_study

SMALL = {
    "seeds": 1,
    "attacks": ["alie"],
    "model": {"name": "mlp(hidden=[8])"},
    "federation": {"clients": 16, "byzantine": 1, "sampled": 12, "f": 1},
    "training": {"rounds": 4, "evaluations": 1},
    "payoff": {"rounds": 1, "best_responses": 0},
    "feedback": {"attacks": ["she({defense})"], "fresh_seeds": 0},
}


def plans(**tables):
    return make_plans(parse_study(SMALL | tables), Path())


def test_a_report_gives_the_epsilon_of_the_whole_run_and_trains_only_what_it_covers(
    tmp_path, blank_figures, computed
):
    privacy = {"clip": 0.5, "epsilon": 50, "where": "server", "secure_sum": 2}
    run_study(SMALL | {"privacy": privacy}, out=tmp_path, workers=1, device="cpu")
    (point,), summary = load_run(tmp_path).record.points, json.loads((tmp_path / "summary.json").read_text())
    assert 49.9 < summary["epsilon"] == epsilon_spent(summary["noise"], 4, 12 / 16, 1e-5) <= 50
    assert point.rules == ["mean", "median", "trmean"]
    assert "weighted" not in {each.kind for each in point.defenses}
    assert [*point.setting["stages"]] == [
        *("client_clip(0.5)", "secure_sum(2)"),
        f"server_noise({summary['noise'] / 2})",
    ]
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "(ε = 50, δ = 1e-05)" in page
    assert "groups of 2 clients" in page
    cells = len(computed)
    run_study(SMALL | {"privacy": privacy}, out=tmp_path, workers=1, device="cpu", report=False)
    assert len(computed) == cells > 0


def test_a_study_with_no_noise_claims_no_epsilon_and_keeps_its_cells(unbroken):
    assert json.loads((unbroken / "summary.json").read_text())["epsilon"] is None
    assert plans(privacy={"clip": 1})[0].privacy.epsilon is None
    assert "stages" not in plans(privacy={"secure_sum": 1})[0].setting.as_json()


def test_a_sweep_leaves_out_the_rules_that_a_secure_sum_rules_out():
    swept = plans(rules=["median", "krum", "history_filter"], sweep={"secure_sum": [1, 2, 3]})
    assert [len(plan.rules) for plan in swept] == [3, 2, 1]
    assert "which a secure sum hides" in swept[2].not_admitted["history_filter"]
    assert "make 4 groups of 3" in swept[2].not_admitted["krum"]


@pytest.mark.parametrize(
    ("privacy", "more", "cause"),
    [
        ({"noise": 1}, {}, "Set privacy.clip"),
        ({"clip": 1, "noise": 1, "epsilon": 1}, {}, "not both"),
        ({"clip": 0}, {}, "privacy.clip = 0.0 is impossible"),
        ({"clip": 1, "epsilon": -1}, {}, "privacy.epsilon = -1.0 is impossible"),
        ({"clip": 1, "noise": 1, "delta": 1}, {}, "privacy.delta = 1.0 is impossible"),
        ({"secure_sum": 5}, {}, "a divisor of 12"),
        ({"clip": 1, "where": "cloud"}, {}, "'client' or 'server'"),
        ({"clip": 1}, {"training": {"rsa": 0.01}}, "sends only signs"),
        ({"clip": 1, "noise": 1, "where": "server"}, {"rules": ["krum"]}, "no ε with krum"),
        ({"clip": 1, "noise": 1, "where": "server"}, {"feedback": {"mixes": ["weighted"]}}, "weighted mix"),
    ],
)
def test_what_cannot_be_made_true_is_refused(privacy, more, cause):
    with pytest.raises(ValueError, match=cause):
        plans(privacy=privacy, **more)
