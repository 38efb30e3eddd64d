"""What the release wrote opens, redraws and resumes. README.md says how `stored/` was made."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from byzgame.simulate import parse_rule
from byzgame.study import load_run

PAIR = ["attack", "rule"]
# No computation gives this as an accuracy or as α, so a result that holds it was read from the file.
MARKER = 0.0123456789


def read_json(path):
    return json.loads(Path(path).read_text("utf-8"))


def cell_files(folder):
    """A file that is written again differs in its time or its inode, even if the bytes are the same."""
    files = {path: path.stat() for path in folder.glob("cells/*/*.json")}
    assert files
    return {path: (path.read_bytes(), stat.st_mtime_ns, stat.st_ino) for path, stat in files.items()}


def mark_cells(folder):
    """Put MARKER where it decides nothing: in the first spread of a payoff cell, or the first accuracy."""
    for path in folder.glob("cells/*/*.json"):
        cell = read_json(path)
        cell["result"]["spread" if "spread" in cell["result"] else "test_accuracy"][0] = MARKER
        path.write_text(json.dumps(cell))


def assert_none_computed_again(run, files):
    """A later race may do without some of the marked cells, but those that it has must bear the mark."""
    used = 0
    for content, *_ in files.values():
        cell = json.loads(content)["cell"]
        table, column = (
            ("curves", "test_accuracy") if cell["kind"] == "training" else (cell["kind"], "spread")
        )
        rows = getattr(run, table)
        own = rows.loc[(rows[["seed", *PAIR]] == [cell[key] for key in ("seed", *PAIR)]).all(axis=1), column]
        assert own.tolist()[:1] in ([], [MARKER]), cell
        used += len(own) > 0
    assert used >= 4


def assert_same_columns(found, then):
    pd.testing.assert_frame_equal(found[list(then)], then, check_dtype=False)


@pytest.mark.parametrize("name", ["run", "sweep", "recorded", "train"])
def test_a_run_folder_opens_whole(stored, assert_holds, name):
    folder = stored(name)
    run, tables = load_run(name), list(folder.glob("*.parquet"))
    assert len(tables) == 7
    for path in tables:
        assert_same_columns(getattr(run, path.stem), pd.read_parquet(path))
    assert_holds(run.summary, read_json(folder / "summary.json"))
    for point, path in enumerate(sorted(folder.rglob("alpha.csv"))):
        assert run.alpha(point).to_numpy() == pytest.approx(pd.read_csv(path, index_col=0).to_numpy())


@pytest.mark.parametrize("name", ["run", "sweep", "recorded", "train"])
def test_a_run_folder_redraws(stored, byzgame, assert_holds, name):
    folder = stored(name)
    files = {path: read_json(path) for path in folder.rglob("s*y.json")}
    assert {path.name for path in files} == {"strategy.json", "summary.json"}
    for path in files:
        path.unlink()
    byzgame(f"report {name}")
    for path, then in files.items():
        assert_holds(read_json(path), then)
    assert ("trmean" if name == "recorded" else "median") in (folder / "report.html").read_text("utf-8")


@pytest.mark.parametrize(("name", "options"), [("run", {}), ("sweep", {"train": False})])
def test_a_study_that_is_run_again_uses_the_stored_cells(stored, compute, name, options):
    folder = stored(name)
    mark_cells(folder)
    before = cell_files(folder)
    run = compute(f"inputs/{name}.toml", out=folder, **options)
    assert run.failures.empty
    assert before.items() <= cell_files(folder).items()
    assert_none_computed_again(run, before)


def test_a_released_solution_is_given_again(stored, byzgame, assert_holds):
    folder = stored("solved")
    files = {path: read_json(path) for path in folder.iterdir()}
    assert "1.75" in byzgame("solve inputs/payoffs.csv --out solved").out
    for path, then in files.items():
        assert_holds(read_json(path), {key: value for key, value in then.items() if key != "notes"})
    assert (folder / "report.html").exists()
    assert any(folder.glob("figures/*.png"))


@pytest.mark.parametrize("name", ["run", "recorded", "solved"])
def test_a_released_strategy_trains(stored, compute, name):
    path = stored(name) / "strategy.json"
    study = {"seeds": 1, "training": {"rounds": 1}, "federation": {"clients": 9, "byzantine": 0}}
    run = compute(study | {"feedback": {"attacks": []}}, strategy=path)
    saved, [point] = read_json(path), read_json("out/byzgame-run.json")["points"]
    mix = f"mix({', '.join(saved['defense'])}, p={list(saved['defense'].values())})"
    assert parse_rule(run.summary["recommended"]) == parse_rule("median" if name == "run" else mix)
    assert point["setting"]["f"] == saved.get("f", 0)


def test_a_flower_recording_gives_the_released_matrix(stored, byzgame):
    stored("recording", "recorded")
    byzgame("payoff inputs/recorded.toml --updates recording --byzantine 2 --out out --device cpu")
    found, then = load_run("out").payoff, pd.read_parquet("recorded/payoff.parquet")
    pd.testing.assert_frame_equal(found[list(then)], then, check_dtype=False, rtol=1e-4)


def test_a_paper_folder_redraws_without_its_work(stored, byzgame):
    folder = stored("paper")
    shutil.rmtree(folder / "work")
    byzgame("report paper")
    assert any(folder.glob("figures/figure-2*.png"))
    assert (folder / "report.html").exists()
    assert (
        len(pd.read_csv(folder / "tables/claim-cases.csv"))
        >= len(pd.read_csv(folder / "tables/claims.csv"))
        > 0
    )


def test_a_paper_that_is_run_again_uses_the_stored_cells(stored, byzgame):
    folder = stored("paper")
    then = pd.read_parquet(folder / "results/runs.parquet").drop(columns=["setting", "update_length"])
    then["rule"] = then["rule"].replace("ls(median)", "ls(median, radius=1)")
    paper = Path("inputs/paper.toml")
    paper.write_text(paper.read_text().replace("ls(median)", "ls(median, radius=1)"))
    mark_cells(folder / "work")
    before = cell_files(folder / "work")
    byzgame("run inputs/paper.toml --out paper --workers 1 --device cpu")
    assert before.items() <= cell_files(folder / "work").items()
    assert_same_columns(pd.read_parquet(folder / "results/runs.parquet"), then)
    curves = pd.read_parquet(folder / "results/curves.parquet")
    # The revision of ls has risen since, so its runs were made again.
    kept = curves.loc[(curves["round"] == 0) & ~curves["rule"].str.startswith("ls"), "test_accuracy"]
    assert kept.tolist() == pytest.approx([MARKER] * 3)


def test_an_interrupted_run_goes_on_from_its_checkpoints(stored, compute, monkeypatch):
    # Its revision has since capped huge updates. This study has none, and it alone stored a rule's memory.
    monkeypatch.setattr(type(parse_rule("foolsgold")), "REVISION", 1)
    # Nor did it hold newcomers back then.
    monkeypatch.setattr("byzgame.simulate.rules.newcomers.PROBATION", 1)
    folder = stored("interrupted", "unbroken")
    with pytest.raises(ValueError, match="finished"):
        load_run(folder)
    mark_cells(folder)
    checkpoints = list(folder.glob("checkpoints/*.npz"))
    for path in checkpoints:
        with np.load(path) as file:
            arrays = dict(file)
        arrays["accuracies"][0] = MARKER
        np.savez(path, **arrays)
    before = cell_files(folder)

    run = compute("inputs/interrupted.toml", out=folder)

    assert run.failures.empty
    assert before.items() <= cell_files(folder).items()
    assert_none_computed_again(run, before)
    assert len(checkpoints) == 4
    assert not any(path.exists() for path in checkpoints)
    # Three runs come from cells and four from checkpoints, so none started again.
    assert run.curves.loc[run.curves["round"] == 0, "test_accuracy"].tolist() == [MARKER] * 7
    # The clients' shares of the weight move with the model, the momentum and both memories.
    compared = [("clients", "share", ["client"], 2e-4), ("curves", "test_accuracy", [], 0.006)]
    for name, column, keys, tolerance in compared:
        found, then = (
            table.loc[table["round"] > 0].set_index([*PAIR, "round", *keys])[column].sort_index()
            for table in (getattr(run, name), pd.read_parquet(f"unbroken/{name}.parquet"))
        )
        pd.testing.assert_series_equal(found, then, atol=tolerance, rtol=0)


@pytest.mark.parametrize("manifest", ["byzgame-run.json", "byzgame-paper.json"])
def test_a_folder_of_a_later_format_is_refused(byzgame, manifest):
    Path("later").mkdir()
    Path("later", manifest).write_text('{"format": 1000, "paper": "inclusion", "outputs": []}')
    assert "1000" in byzgame("report later", status=2).err
