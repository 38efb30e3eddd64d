import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from byzgame.study.cli import app
from byzgame.study.io.strategy import read_strategy

FILES = {
    "game.csv": "attack,krum,median\nfang,4,1\nalie,1,2\n",
    "accuracy.csv": "attack,krum,median\nfang,96.0 ± 0.3,99.0 ± 0.1\nalie,99.0 ± 0.2,98.0 ± 0.2\n",
    "ties.csv": "attack,a,b,c,mean\nx,1,1,0,inf\ny,0,0,1,0\n",
    "seeds.csv": "attack,seed,krum,median\nfang,0,3,1\nalie,0,1,2\nfang,1,5,1\nalie,1,1,2\n",
    "tuned.csv": 'attack,median,nnm(median)\n"she(median, direction=1)",1,9\nalie,2,1\n',
    "inner.csv": "attack,median,krum\nalie,1,1\nfang,1,-9\n",
    "own.csv": "attack,krum,median\nfang,2,-1\nalie,1,2\n",
    "costs.csv": "rule,cost\nmedian,1\nkrum,11\n",
    "prior.csv": "fang,3\nalie,0\n",
    "markup.csv": "attack,<script>alert(1)</script>,$x^$\nfang,4,1\nalie,1,2\n",
}


@pytest.fixture(autouse=True)
def _files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in FILES.items():
        Path(name).write_text(text, encoding="utf-8")


def solve(arguments):
    return CliRunner().invoke(app, ["solve", *arguments.split()], catch_exceptions=False).stdout


def solved(arguments):
    return json.loads(solve(arguments + " --json"), parse_constant=pytest.fail)


def test_the_small_game():
    result = solved("game.csv")
    assert result["defense"] == {"krum": 0.25, "median": 0.75}
    assert result["attack"] == {"fang": 0.25, "alie": 0.75}
    assert (result["value"], result["gap"], result["attacks_from"]) == (1.75, 0, "rows")
    text = solve("game.csv")
    for sentence in ("Read the rows as attacks", "`median` 75% and `krum` 25%", "worse than not mixing"):
        assert sentence in text


def test_accuracies_stay_in_their_own_units():
    result = solved("accuracy.csv --higher-is-better")
    assert result["defense"] == {"krum": 0.25, "median": 0.75}
    assert (result["value"], result["white_box_static"], result["notes"]) == (98.25, 98, [])


def test_a_column_of_accuracies_gives_the_strategy_with_the_best_rule():
    rows = "fang,mean,10\nfang,median,81\nalie,mean,30\nalie,median,79\n"
    Path("results.csv").write_text("attack,rule,accuracy\n" + rows)
    solve("results.csv --out out")
    assert read_strategy(Path("out/strategy.json")).mix == {"median": 1}
    assert solved("results.csv --lower-is-better")["defense"] == {"mean": 1, "median": 0}


def test_the_warning_about_accuracies_is_not_hidden_in_the_json():
    result = CliRunner().invoke(app, ["solve", "accuracy.csv", "--json"])
    assert json.loads(result.stdout)["notes"] == [result.stderr.strip()]


def test_the_encoding_applies_to_every_file():
    Path("game.csv").write_text(FILES["game.csv"].replace("fang", "шум"), encoding="cp1251")
    Path("prior.csv").write_text(FILES["prior.csv"].replace("fang", "шум"), encoding="cp1251")
    assert solved("game.csv --prior prior.csv --encoding windows-1251")["attack"]["шум"] == 0.25


def test_ties_and_infinities_are_reported():
    result = solved("ties.csv")
    assert result["ranges"] == {"a": [0, 0.5], "b": [0, 0.5], "c": [0.5, 0.5], "mean": [0, 0]}
    text = solve("ties.csv")
    for sentence in ("not unique", "0% to 50%", "rules out `mean`"):
        assert sentence in text


def test_seeds_give_an_interval():
    low, high = solved("seeds.csv")["uncertainty"]["interval"]
    assert low < 1.75 < high
    assert "cannot be told apart" in solve("seeds.csv")


@pytest.mark.parametrize(
    ("options", "krum"),
    [
        ("--max-share 0.6", 0.4),
        ("--inner-products inner.csv --condition exact", 0.1),
        ("--times costs.csv --max-time 3", 0.2),
        ("--clean-losses costs.csv --max-clean-loss 2", 0.1),
    ],
)
def test_constraints_match_by_name(options, krum):
    result = solved(f"game.csv {options}")
    assert result["defense"]["krum"] == pytest.approx(krum, abs=1e-6)
    assert result["value"] > result["unconstrained"]["value"] == 1.75
    assert result["binding"][0] in solve(f"game.csv {options}")


def test_a_prior_sets_the_black_box_value():
    assert solved("game.csv --max-share 0.5 --prior prior.csv")["black_box"] == pytest.approx(2.5)


def test_an_attacker_with_its_own_table():
    result = solved("game.csv --attacker-payoff own.csv")
    assert result["nash"][0]["defense"] == pytest.approx({"krum": 0.75, "median": 0.25})
    assert result["stackelberg"]["value"] == pytest.approx(1.25)
    assert "Stackelberg" in solve("game.csv --attacker-payoff own.csv")


def test_theory_beside_the_table():
    text = solve("tuned.csv --clients 40 --byzantine 4")
    assert "`alie` on `median` (2 against 1)" in text
    assert "`median`, 2, is within its published coefficient, 5.062" in text
    assert "`nnm(median)`, 9, exceeds" in text


def test_the_report_keeps_names_as_text(figures_left_blank):
    solve("markup.csv --out out")
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert page.count("data:image/png") == len(list(Path("out/figures").glob("*.pdf"))) == 4
    assert json.loads(Path("out/strategy.json").read_text())["defense"]["$x^$"] == 0.75
    with figures_left_blank():
        solve("ties.csv --out out")
    assert json.loads(Path("out/solution.json").read_text()) == solved("ties.csv")


def test_another_commands_report_is_not_overwritten():
    Path("report.html").write_text("a study's report")
    with pytest.raises(ValueError, match="choose another folder"):
        solve("game.csv --out .")
    assert Path("report.html").read_text() == "a study's report"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("absent.csv", "absent.csv: no such file"),
        ("game.csv --max-time 3", "--times and --max-time together"),
        ("game.csv --condition exact", "needs --inner-products"),
        ("game.csv --inner-products ties.csv", "ties.csv has no attack 'fang'"),
        ("game.csv --inner-products inner.csv --max-share 0.6", "conflict.*'fang'.*share at most 0.6"),
        ("game.csv --out game.csv", "needs a folder"),
        ("ties.csv --higher-is-better", "attack 'x' against rule 'mean'"),
    ],
)
def test_bad_input(arguments, cause):
    with pytest.raises(ValueError, match=cause):
        solve(arguments)


def test_torch_is_never_loaded():
    script = "import sys; sys.modules['torch'] = None; from byzgame.study.cli import main; main()"
    subprocess.run([sys.executable, "-c", script, "solve", "seeds.csv", "--out", "out"], check=True)
    assert "How much is noise" in Path("out/report.html").read_text(encoding="utf-8")
