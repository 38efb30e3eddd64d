"""The published pages say what the committed tables show."""

from pathlib import Path

import pandas as pd
import pytest

from byzgame.analysis.papers.catalogue import PAPERS
from byzgame.analysis.papers.claims import readable
from byzgame.analysis.papers.report import paper_contents
from byzgame.analysis.papers.results import TABLES, PaperResults
from byzgame.study.papers.presets import preset_file

REPORTS = Path(__file__).parents[3] / "reports"


@pytest.mark.parametrize("paper", ["black-box", "inclusion"])
def test_a_published_page_follows_from_its_results(paper, blank_figures):
    folder = REPORTS / paper
    assert (folder / "study.toml").read_bytes() == preset_file(f"{paper}-reduced").read_bytes()
    tables = {name: pd.read_parquet(folder / f"results/{name}.parquet") for name in TABLES}
    contents = paper_contents(PaperResults(paper, **tables))
    assert {path.stem for path in folder.glob("figures/*.pdf")} == set(contents.figures)
    claims = contents.tables["claims"]
    assert set(claims["figure"]) == set(PAPERS[paper].figures)
    page = (folder / "README.md").read_text("utf-8")
    for row in readable(claims).itertuples(index=False):
        assert f"| {' | '.join(row)} |" in page.replace("**", "")
