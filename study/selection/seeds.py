"""Which fresh seeds confirm a winner, and how many there may be."""

import itertools
from collections.abc import Iterable

from ...analysis.results.record import Pilot
from ..planning.plan import PointPlan

# Far from the seeds that people type, so that adding a seed to a study keeps its confirmation runs.
FIRST_FRESH_SEED = 1_000_000
# While the verdict is open, the seeds double. Each look is a chance to err, so there are only four.
_GROWTH = (1, 2, 4, 8)


def fresh_seeds(wanted: int, used: Iterable[int]) -> list[int]:
    unused = itertools.filterfalse(set(used).__contains__, itertools.count(FIRST_FRESH_SEED))
    return list(itertools.islice(unused, wanted))


def fresh_counts(plan: PointPlan, pilot: Pilot | None) -> list[int]:
    """The numbers of fresh seeds to try in turn. A pilot that has yet to run may ask for the most."""
    feedback, precision = plan.study.feedback, plan.study.precision
    if precision.within:
        return [precision.fresh_seeds(pilot.needed if pilot else precision.most_seeds)]
    if feedback.fresh_seeds is not None or feedback.listed:
        return [feedback.fresh_seeds or 0]
    return [factor * max(2, len(plan.seeds)) for factor in _GROWTH]
