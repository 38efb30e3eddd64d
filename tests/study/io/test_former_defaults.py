"""A name that was stored before the defaults lost their units keeps its meaning."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

from byzgame.analysis.results.formats import former_name, strategy_format
from byzgame.study import load_run
from byzgame.study.io.strategy import read_strategy
from byzgame.study.papers import run as papers

STORED = Path(__file__).parents[2] / "release/stored"
FORMER = {
    "ls(median)": "ls(median, radius=1)",
    "nnm(ls(ls(krum), alpha_b=0.5))": "nnm(ls(ls(krum, radius=1), alpha_b=0.5, radius=1))",
    "LS_Root": "ls_root(radius=1)",
    "ls(median, 1, 1, 3)": "ls(median, radius=3)",
    "ls(median, radius='median')": "ls(median, radius='median')",
    "ls_root(alpha_b=0)": "ls_root(alpha_b=0)",
    "weak_dp": "weak_dp(radius=5, sigma=0.025)",
    "weak_dp(2)": "weak_dp(radius=2, sigma=0.025)",
    "clip('zeno')": "clip(zeno(rho=0.0005))",
    "zeno(squares='mean')": "zeno(rho=0.0005, squares='mean')",
}


@pytest.mark.parametrize("stated", [{}, {"format": 1}, {"format": 2}])
def test_an_older_strategy_keeps_the_defaults_that_it_was_stored_with(tmp_path, stated, caplog):
    path = tmp_path / "strategy.json"
    path.write_text(json.dumps(stated | {"defense": dict.fromkeys(FORMER, 0.1)}))
    assert list(read_strategy(path).mix) == list(FORMER.values())
    assert "ls(median) means ls(median, radius=1)" in caplog.text


@pytest.mark.parametrize(
    ("name", "number"), [("zeno", 3), ("weak_dp", 3), ("ls(median, radius='median')", 1)]
)
def test_a_new_strategy_is_read_as_it_was_written(tmp_path, name, number):
    path = tmp_path / "strategy.json"
    path.write_text(json.dumps({"format": strategy_format([name]), "defense": {name: 1}}))
    assert (strategy_format([name]), list(read_strategy(path).mix)) == (number, [name])


@pytest.mark.parametrize(
    "text", ["Falls back", "ls(", "my_rules(zeno=1)", "tilt(ls_root(radius=2), knows_root=True)"]
)
def test_other_text_is_left_alone(text):
    assert former_name(text) == text


@pytest.mark.parametrize(("number", "name"), [(2, "ls(median, radius=1)"), (3, "ls(median)")])
def test_an_older_run_folder_opens_with_the_radius_named(tmp_path, number, name):
    folder = shutil.copytree(STORED / "paper/work", tmp_path / "run")
    assert "ls(median, radius=1)" in set(load_run(folder).trainings["rule"])
    manifest = json.loads((folder / "byzgame-run.json").read_text())
    manifest["points"][0]["data"] = "zeno"
    (folder / "byzgame-run.json").write_text(json.dumps(manifest | {"format": number}))
    pd.read_parquet(folder / "payoff.parquet").assign(harm=0.0)[:0].to_parquet(folder / "harm.parquet")
    run = load_run(folder)
    [point] = run.record.points
    assert point.rules == [each.rule for each in point.defenses] == list(run.alpha()) == ["median", name]
    assert (run.record.study["rules"], point.data) == (["median", name], "zeno")


def test_an_older_paper_folder_is_redrawn_with_the_radius_named(tmp_path, monkeypatch):
    folder = shutil.copytree(STORED / "paper", tmp_path / "paper")
    monkeypatch.setattr(
        papers, "_draw", lambda folder, results: [*results.runs["rule"], *results.curves["rule"]]
    )
    assert set(papers.redraw_paper(folder)) == {"fedavg", "median", "ls(median, radius=1)"}
