"""`byzgame run --require deploy`, as a gate for continuous integration."""

import json

import pytest

STUDY = """
seeds = 3
rules = ["median"]
attacks = ["none"]
model.name = "mlp(hidden=[16])"
federation = {{ clients = 7, byzantine = 1 }}
training = {{ rounds = 25, evaluations = 1 }}
payoff = {{ rounds = 1, best_responses = 0 }}
feedback = {{ attacks = ["sign_flip"], mixes = [], acceptable_loss = {} }}
"""


def test_the_status_follows_the_verdict_only_when_asked(byzgame, tmp_path):
    def run(limit, *options):
        (tmp_path / "study.toml").write_text(STUDY.format(limit))
        done = byzgame("run", tmp_path / "study.toml", "--out", tmp_path / "run", "--workers", 1, *options)
        return done.status, json.loads((tmp_path / "run/summary.json").read_text())["verdict"] == "deploy"

    assert run(40, "--require", "deploy") == (0, True)
    assert run(0, "--require", "deploy") == (3, False)
    assert run(0) == (0, False)


@pytest.mark.parametrize("options", [("deploy", "--dry-run"), ("holds",)])
def test_a_gate_that_could_not_work_is_bad_input(byzgame, tmp_path, options):
    assert byzgame("run", "--out", tmp_path / "run", "--require", *options).status == 2
    assert not (tmp_path / "run").exists()
