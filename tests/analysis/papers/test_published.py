"""The published pages say what the committed tables show."""

import runpy
from pathlib import Path

import pandas as pd
import pytest
import torch

from byzgame.analysis.papers.catalogue import PAPERS
from byzgame.analysis.papers.claims import readable
from byzgame.analysis.papers.report import paper_contents
from byzgame.analysis.papers.results import TABLES, PaperResults
from byzgame.analysis.results.formats import former_table
from byzgame.study.papers.presets import preset_file
from byzgame.study.papers.run import MANIFEST

REPORTS = Path(__file__).parents[3] / "reports"
REDUCED = ["black-box", "inclusion", "reproductions/bucketing"]
FULL_RESOLUTION = ["full-resolution/black-box", "full-resolution/inclusion"]


@pytest.mark.parametrize("name", REDUCED + FULL_RESOLUTION)
def test_a_published_page_follows_from_its_results(name, blank_figures):
    folder = REPORTS / name
    paper = folder.name
    tables = {table: pd.read_parquet(folder / f"results/{table}.parquet") for table in TABLES}
    if MANIFEST.read(folder)["format"] == 1:
        tables = {name: former_table(table) for name, table in tables.items()}
    contents = paper_contents(PaperResults(paper, **tables))
    assert {path.stem for path in folder.glob("figures/*.pdf")} == set(contents.figures)
    claims = contents.tables["claims"]
    if name in REDUCED:
        assert (folder / "study.toml").read_bytes() == preset_file(f"{paper}-reduced").read_bytes()
        assert set(claims["figure"]) == set(PAPERS[paper].figures)
    page = (REPORTS / name.split("/")[0] / "README.md").read_text("utf-8")
    for row in readable(claims).itertuples(index=False):
        assert f"| {' | '.join(row)} |" in page.replace("**", "")


def test_the_rerun_of_rfa_is_published_as_it_was_measured():
    runs = pd.read_csv(REPORTS / "reproductions/tables/authors-setting.csv").groupby("model")["accuracy"]
    page = (REPORTS / "reproductions/README.md").read_text("utf-8")
    for model, network in (("mlp", "ours"), ("paper", "the paper's")):
        own = runs.get_group(model)
        figure = f"{own.mean():.1f}" + f" ± {own.std():.1f}" * (len(own) > 1)
        assert f"| the authors' choice | {network} | {len(own)} | {figure} |" in page


def test_the_rerun_has_the_papers_network_and_keeps_copying_an_outermost_client():
    script = runpy.run_path(str(REPORTS / "reproductions/authors_setting.py"))
    assert sum(each.numel() for each in script["papers_network"]().parameters()) == 1_199_882
    honest, state = torch.tensor([0.0, -3, 1, 5])[:, None] * torch.ones(6), {}
    copied = script["authors_mimic"](honest, state)
    assert copied[0] in (-3, 5)
    assert script["authors_mimic"](-honest, state).equal(-copied)
