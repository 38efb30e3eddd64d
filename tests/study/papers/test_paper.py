import json
import shutil

import pandas as pd
import pytest

from byzgame.analysis.figures.canvas import render
from byzgame.analysis.figures.inclusion import inclusion_figures, inclusion_tables
from byzgame.analysis.papers.catalogue import PAPERS
from byzgame.simulate.data.named import DATASETS
from byzgame.simulate.data.splits import Split
from byzgame.simulate.models.built_in import Model
from byzgame.study import run_study
from byzgame.study.execution import cell_results, tasks
from byzgame.study.papers.paper_file import laid_over, read_paper_file
from byzgame.study.papers.presets import PRESETS, preset_file
from byzgame.study.papers.run import redraw_paper, run_paper
from byzgame.study.planning.plan import make_plans
from byzgame.study.planning.study_file import parse_study

TINY = """
paper = "inclusion"
seeds = 2
attacks = ["none"]
model.name = "mlp(hidden=[8])"
federation = { clients = 9, byzantine = 2 }
training = { rounds = 4, evaluations = 1 }
payoff.rounds = 1
feedback = { mixes = [], attacks = ["ipm"] }

[figures]
table-1 = [["median"]]
figure-1 = [["median", "alpha_b"]]

[parts.median]
rules = ["median", "ls(median, radius=1)"]

[parts.alpha_b]
rules = ["median", "ls(median, alpha_b={alpha_b}, radius=1)"]
sweep.alpha_b = [0.5, 1.0]
"""
TABLE_ONLY = TINY.replace("figure-1 =", "# figure-1 =")


def run_text(text, folder, **options):
    (folder / "paper.toml").write_text(text)
    options = {"workers": 1, "device": "cpu", "scheduler": None} | options
    return list(run_paper(folder / "paper.toml", out=folder / "out", **options))


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """The tiny paper's folder, and the cells that were handed to a worker for it."""
    folder, cells, tasks_for = tmp_path_factory.mktemp("paper"), [], cell_results.tasks_for
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cell_results, "tasks_for", lambda missing: cells.extend(missing) or tasks_for(missing))
        run_text(TINY, folder)
    return folder / "out", [cell for _, cell in cells]


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished[0], tmp_path / "out")


@pytest.mark.parametrize("name", PRESETS)
def test_a_preset_covers_every_figure_with_studies_that_can_run(name, tmp_path):
    paper, studies = read_paper_file(preset_file(name))
    assert {study.figure for study in studies} == set(PAPERS[paper].figures)
    stand_ins = {}
    for study in studies:
        real = parse_study(study.content)
        assert real.data.name in DATASETS
        Model.parse(real.model.name)
        split = "iid" if Split.parse(real.data.split).name == "natural" else real.data.split
        small = {"data": {"name": "digits", "downscale": 1, "split": split}, "model": {"name": "mlp"}}
        content = laid_over(study.content, small)
        stand_ins[json.dumps(content)] = content
    for content in stand_ins.values():
        assert all(len(plan.seeds) >= 3 for plan in make_plans(parse_study(content), tmp_path))


def test_a_run_that_two_figures_need_is_trained_once(finished):
    folder, cells = finished
    trained = [cell.key for cell in cells if cell.kind == "training"]
    # Two seeds of the baseline, and of three rules with and without the attack.
    assert len(trained) == len(set(trained)) == 2 * (1 + 3 * 2)
    assert pd.read_parquet(folder / "results/runs.parquet")["figure"].value_counts().to_dict() == {
        "figure-1": 14,
        "table-1": 10,
    }


def test_a_verdict_rests_on_the_runs_of_the_plain_study(finished, tmp_path):
    folder, _ = finished
    content = read_paper_file(folder.parent / "paper.toml")[1][0].content
    trainings = run_study(content, out=tmp_path, workers=1, device="cpu", report=False).trainings
    accuracy = 100 * trainings.query("attack == 'ipm'").groupby("rule")["test_accuracy"].mean()
    claims = pd.read_csv(folder / "tables/claims.csv").set_index("claim")["mean"]
    assert claims["LS beats the plain rule"] == pytest.approx(
        accuracy["ls(median, radius=1)"] - accuracy["median"]
    )
    assert "LS is as good as NNM" not in claims


def test_figures_redraw_from_the_tables_alone(finished, copy):
    for name in ("work", "figures", "tables"):
        shutil.rmtree(copy / name)
    list(redraw_paper(copy))
    for path in ("figures/figure-1.png", "tables/table-1.tex", "tables/claims.csv"):
        assert (copy / path).read_bytes() == (finished[0] / path).read_bytes()
    (copy / "results/runs.parquet").write_bytes(b"torn")
    with pytest.raises(ValueError, match="missing or damaged"):
        list(redraw_paper(copy))


def test_a_deleted_figure_goes_and_the_users_files_stay(copy, tmp_path, blank_figures):
    (copy / "figures/mine.png").write_bytes(b"mine")
    run_text(TABLE_ONLY, tmp_path)
    assert [path.name for path in (copy / "figures").iterdir()] == ["mine.png"]
    assert (copy / "earlier/1/figures/figure-1.png").exists()
    run_text(TABLE_ONLY, tmp_path)
    assert not (copy / "earlier/2").exists()


def test_settings_that_a_figure_does_not_plot_are_kept_apart(tmp_path, blank_figures):
    run_text(TABLE_ONLY.replace("[figures]", "sweep.batch_size = [4, 8]\n[figures]"), tmp_path)
    cases = pd.read_csv(tmp_path / "out/tables/claim-cases.csv")
    assert set(cases["case"]) == {"median, batch_size = 4", "median, batch_size = 8"}
    assert (tmp_path / "out/tables/table-1-batch_size-8.csv").exists()


def test_a_figure_with_a_failed_cell_is_left_out(tmp_path, monkeypatch, blank_figures):
    class Failing(tasks.Training):
        def __init__(self, federation, rule, *rest):
            if "0.5" in str(rule):
                raise MemoryError("full")
            super().__init__(federation, rule, *rest)

    monkeypatch.setattr(tasks, "Training", Failing)
    with pytest.raises(RuntimeError, match="figure-1: MemoryError: full"):
        run_text(TINY, tmp_path)
    assert set(pd.read_csv(tmp_path / "out/tables/claims.csv")["figure"]) == {"table-1"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('paper = "inclusion"', 'paper = ["x"]', 'must say paper = "black-box"'),
        ("table-1 =", "table1 =", "Did you mean 'table-1'"),
        ('[["median"]]', '["median"]', "each study a list of parts"),
        ('[["median"]]', '[["medain"]]', r"needs a \[parts.medain\]. Did you mean 'median'"),
        ("[figures]", "parts.x = 1\n[figures]", "each part must be a table"),
        ('attacks = ["ipm"]', "attacks = 2", "needs every run of its grid"),
        ("table-1 =", "minority =", "needs training.inclusion = true"),
        (
            'table-1 = [["median"]]\nfigure-1 = [["median", "alpha_b"]]',
            'table-1 = [["median"], ["median", "p"]]\n[parts.p]\nprecision.within = 1',
            "the same .precision.",
        ),
        ("[0.5, 1.0]", "[0.5, 7]", r"in figure-1 \(median, alpha_b\): with alpha_b = 7"),
    ],
)
def test_a_wrong_paper_file_is_refused_before_any_work(old, new, message, tmp_path):
    with pytest.raises(ValueError, match=message):
        run_text(TINY.replace(old, new), tmp_path)
    assert not (tmp_path / "out").exists()


def test_a_folder_of_other_files_is_refused(tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out/report.html").write_text("mine")
    with pytest.raises(ValueError, match="holds other files"):
        run_text(TINY, tmp_path)
    assert (tmp_path / "out/report.html").read_text() == "mine"


def test_a_precision_measures_each_figure_on_fresh_seeds(tmp_path, blank_figures):
    text = TINY.replace("seeds = 2", "seeds = 2\nprecision = { within = 0.001, most_seeds = 3 }")
    text = text.replace('figure-1 = [["median", "alpha_b"]]', 'figure-2 = [["median", "rough"]]')
    run_text(
        text + "[parts.rough]\nprecision = { within = 1000, fewest_seeds = 8, most_seeds = 50 }", tmp_path
    )
    seeds = pd.read_parquet(tmp_path / "out/results/runs.parquet").groupby("figure")["seed"]
    assert seeds.nunique().to_dict() == {"table-1": 3, "figure-2": 8}
    assert (seeds.min() == 1_000_000).all()


def test_the_bucketing_table_averages_the_late_tests_beside_the_published_figures(tmp_path):
    text = preset_file("bucketing-reduced").read_text("utf-8").replace('"mnist-5k"', '"digits"')
    text = text.replace("rounds = 600", "rounds = 5").replace("evaluations = 20", "evaluations = 5")
    run_text(text.replace("seeds = 8", "seeds = 2"), tmp_path)
    curves = pd.read_parquet(tmp_path / "out/results/curves.parquet")
    late = curves.query("rule == 'bucketing(median)' and attack != 'none' and round >= 4")
    accuracy = 100 * late.groupby("seed")["test_accuracy"].mean()
    row = pd.read_csv(tmp_path / "out/tables/mimic.csv").set_index("rule").loc["median"]
    assert row["sorted, buckets of 2: here"] == f"{accuracy.mean():.1f} ± {accuracy.std():.1f}"
    assert row["sorted, buckets of 2: published"] == "78.60 ± 3.15"
    assert len(pd.read_csv(tmp_path / "out/tables/claims.csv")) == 6


def test_a_dry_run_writes_nothing(tmp_path):
    lines = run_text(TABLE_ONLY, tmp_path, dry_run=True)
    assert lines[0] == "table-1 (median):"
    assert any("10 to do" in line for line in lines)
    assert not (tmp_path / "out").exists()


def test_inclusion_shows_whom_krum_shuts_out(compute):
    run = compute(
        {
            "seeds": 2,
            "rules": ["mean", "krum"],
            "attacks": ["none"],
            "data": {"split": "rare(iid, label=3, holders=1)"},
            "model": {"name": "mlp(hidden=[16])"},
            "federation": {"clients": 8, "byzantine": 2},
            "training": {"rounds": 40, "evaluations": 3, "inclusion": True},
            "payoff": {"rounds": 1, "best_responses": 0},
            "feedback": {"mixes": [], "attacks": ["gaussian"]},
        }
    )
    tables = inclusion_tables(run.clients, run.classes)
    measures = tables["inclusion"].set_index(["rule", "attack", "measure"])["mean"]
    assert measures["mean", "gaussian", "attackers_share"] == pytest.approx(25)
    assert measures["mean", "none", "least_honest_share"] == pytest.approx(12.5)
    assert measures["krum", "none", "least_honest_share"] == 0
    rare = tables["class-accuracy"].query("attack == 'none' and label == 3").set_index("rule")["mean"]
    assert rare["krum"] < 5 < 50 < rare["mean"]
    figure, _ = inclusion_figures(run.clients, run.classes)["inclusion-shares"]
    assert render(figure)["png"].startswith(b"\x89PNG")
