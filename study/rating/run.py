"""A rating from end to end, for `rate` in Python and on the command line."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import pandas as pd

from ...analysis.notebook.rating import Rating
from ...analysis.results.rating import ratings
from ...simulate import Rule
from ..execution.cell_results import CellResults
from ..execution.progress import Progress
from ..execution.store import Store, session_store
from ..execution.workers import AloneAtFirst
from ..pipeline import workers_for
from ..planning.own_functions import OwnFunctions, with_names
from ..planning.plan import PointPlan
from .leaderboard import Leaderboard
from .ordeal import admits, rating_runs
from .standard import FALLEN, SEEDS, VERSION, standard_plans


def train(
    rules: Sequence[Rule], plans: Mapping[str, PointPlan], cells: Path | None, workers: int | None
) -> pd.DataFrame:
    """The rules' runs, made on the CPU as the leaderboard's were, and kept in any folder `cells`."""
    display, results = Progress(True), CellResults(Store(cells) if cells else session_store())
    with closing(workers_for(plans.values(), workers, None, "cpu", display, AloneAtFirst)) as pool:
        return rating_runs(rules, plans, results, pool, display)


def rate(
    rule: str | Rule | Callable[..., Any],
    *,
    data: str = "digits",
    path: str | os.PathLike[str] | None = None,
    workers: int | None = None,
) -> Rating:
    """Give a rule the standard rating, as `byzgame rate` does, and rank it among the built-in rules.

    Args:
        rule: A name or a function. A name may mention a function of the caller's, as in `"nnm(my_rule)"`.
        data: `"digits"` or `"fashion-mnist"`.
        path: A folder with that data set's files.
        workers: How many cores to use. By default all, once the work has taken a few seconds.

    Returns:
        The rule's losses in each setting, its `place` and any `warnings`. It prints as the command's output.

    Examples:
        >>> from byzgame.study import rate
        >>> rating = rate("mean")
        >>> rating.table["setting"].tolist()
        ['mild', 'hard', 'crowded']
    """
    functions = OwnFunctions.of_caller()
    name = with_names(rule, functions.name, "rules")
    functions.register_in(name, Rule)
    rule = Rule.parse(name)
    plans, leaderboard = standard_plans(data, None if path is None else Path(path)), Leaderboard.read(data)
    mild = plans["mild"]
    if mild.dataset.fingerprint != leaderboard.fingerprint:
        raise ValueError(
            f"these are not the samples of {data} that ratings use. For other data, run a study."
        )
    mild.setting.check(mild.dataset, [rule], [])
    return Rating(
        ratings(train([rule], plans, None, workers)),
        leaderboard.ratings,
        _title=(
            f"Rating {VERSION} of {rule} on {data}, in points of test accuracy lost against FedAvg with no "
            f"attack, as means over {len(SEEDS)} seeds:"
        ),
        _skipped=[
            f"It does not admit {name}, where {plan.setting.f} of {plan.setting.n} clients attack."
            for name, plan in plans.items()
            if not admits(rule, plan)
        ],
        _proviso=(
            f"A figure marked ≥ is a lower bound: a rule that has lost {FALLEN:g} points meets no more "
            "attacks. A rating covers only its own attacks, and another may do more harm."
        ),
    )
