"""A paper's precision. It is asked of the claims, which average over many cells, and not of each cell."""

from collections.abc import Callable
from dataclasses import replace

from ...analysis.papers.report import seeds_for_figure
from ...analysis.results.run import Run
from ...analysis.results.wording import count
from ..selection.seeds import fresh_seeds
from .paper_file import PaperStudy
from .tables import paper_results


def check_precisions(studies: list[PaperStudy]) -> None:
    precisions = {study.figure: study.precision for study in studies}
    for study in studies:
        if study.precision != precisions[study.figure]:
            raise ValueError(
                f"the studies of {study.figure} are paired by seed, so give them all the same [precision]."
            )


def as_pilot(study: PaperStudy) -> PaperStudy:
    return replace(study, content=study.content | {"precision": {}})


def after_pilots(
    paper: str, studies: list[PaperStudy], pilots: list[tuple[str, Run]], say: Callable[[str], None]
) -> list[PaperStudy]:
    """The studies, each on the fresh seeds of its figure. A pilot with a failed cell stays as it is."""
    seeds = {}
    for figure, precision in {study.figure: study.precision for study in studies}.items():
        own = [(name, run) for name, run in pilots if name == figure]
        if precision.within and not any(len(run.failures) for _, run in own):
            needed = seeds_for_figure(paper_results(paper, own), figure, precision.within)
            used = {seed for _, run in own for point in run.record.points for seed in point.seeds}
            fresh = fresh_seeds(precision.fresh_seeds(needed), used)
            say(f"{figure}: the pilot calls for {count(needed, 'fresh seed')}, and {len(fresh):,} are run")
            seeds[figure] = {"seeds": fresh}
    return [
        replace(each, content=each.content | seeds.get(each.figure, {})) for each in map(as_pilot, studies)
    ]
