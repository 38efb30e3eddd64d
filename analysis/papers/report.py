"""A paper's figures, tables and verdicts, as files."""

import re
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.figure import Figure

from ..report.export import table_files
from ..report.page import page_files
from .catalogue import PAPERS
from .claims import RULE, readable, verdicts
from .results import PaperResults

_CASE_COLUMNS = ["figure", "claim", "case", "verdict", "needs", "mean", "low", "high", "seeds"]
_CASE_COLUMNS += ["deviation", "seeds_needed", "room"]


@dataclass(frozen=True)
class Section:
    """A heading with its figures' captions or, if it has no figure, its table."""

    title: str
    captions: dict[str, str]
    table: pd.DataFrame | None


@dataclass(frozen=True)
class Contents:
    sections: list[Section] = field(default_factory=list)
    figures: dict[str, Figure] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)


def paper_contents(results: PaperResults) -> Contents:
    """Everything but the rendering. The tables `claims` and `claim-cases` hold the verdicts."""
    contents, cases = Contents(), []
    for figure, recipe in PAPERS[results.paper].figures.items():
        if figure not in set(results.runs["figure"]):
            continue
        for view, own in results.views(figure, recipe.along):
            exhibit = recipe.exhibit(own)
            stem = "-".join([figure, *re.findall(r"\w+", view)])
            contents.figures.update({stem + end: drawn for end, (drawn, _) in exhibit.figures.items()})
            contents.tables.update({stem + end: table for end, table in exhibit.tables.items()})
            title = f"{figure.replace('-', ' ').capitalize()}: {recipe.title}" + (f", {view}" if view else "")
            captions = {stem + end: caption for end, (_, caption) in exhibit.figures.items()}
            contents.sections.append(Section(title, captions, None if captions else exhibit.tables[""]))
            for claim in exhibit.claims:
                rows = claim.cases()
                named = [", ".join(filter(None, (case, view))) for case in rows["case"]]
                cases += rows.assign(figure=figure, case=named).to_dict("records")
    table = pd.DataFrame(cases, columns=_CASE_COLUMNS)
    contents.tables.update({"claims": verdicts(table), "claim-cases": table.drop(columns="room")})
    return contents


def seeds_for_figure(pilot: PaperResults, figure: str, within: float) -> int:
    """The seeds that the hardest of a figure's claims needs for this precision."""
    recipe = PAPERS[pilot.paper].figures[figure]
    claims = (claim for _, own in pilot.views(figure, recipe.along) for claim in recipe.exhibit(own).claims)
    return max((claim.seeds_for_precision(within) for claim in claims), default=0)


def paper_report(results: PaperResults) -> tuple[dict[str, bytes], list[str]]:
    """Path to content, and a line for each claim."""
    contents = paper_contents(results)
    claims = readable(contents.tables["claims"])
    page = page_files(
        "paper.html.jinja",
        contents.figures,
        title=PAPERS[results.paper].title,
        rule=RULE,
        claims=claims,
        sections=contents.sections,
    )
    lines = [
        f"{row['Figure']}, {row['Verdict']}: {row['Claim']}. Found {row['Found']}, needs {row['Needs']}. "
        f"Seeds: {row['Seeds']}."
        for row in claims.to_dict("records")
    ]
    return table_files(contents.tables) | page, lines
