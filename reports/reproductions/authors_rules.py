"""RFA and Krum as the bucketing paper's code defines them, in our reduced table: python authors_rules.py"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from joblib import Parallel, delayed

from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.study.papers.paper_file import read_paper_file
from byzgame.study.planning.plan import make_plans
from byzgame.study.planning.study_file import parse_study

HERE = Path(__file__).resolve().parent
SEEDS = 3


def rfa_from_zero(updates: torch.Tensor) -> torch.Tensor:
    """The centre is kept as weights on the updates, which spares a pass over them in each step."""
    gram, weights = updates @ updates.T, torch.zeros(len(updates))
    for _ in range(8):
        squares = gram.diagonal() - 2 * gram @ weights + weights @ gram @ weights
        weights = squares.clamp(min=0.1**2).rsqrt()
        weights /= weights.sum()
    return weights @ updates


def krum_by_fourth_powers(updates: torch.Tensor, f: int) -> torch.Tensor:
    gram = updates @ updates.T
    squares = gram.diagonal() + gram.diagonal()[:, None] - 2 * gram
    # The first of each sorted row is the update's distance from itself.
    nearest = squares.sort().values[:, 1 : len(updates) - f - 1]
    return updates[nearest.square().sum(1).argmin()]


def measure(study: dict[str, Any], rule: Callable[..., torch.Tensor], seed: int) -> tuple[str, str, float]:
    torch.set_num_threads(1)
    plan = make_plans(parse_study(study), HERE)[0]
    run = Training(Federation(plan.dataset, plan.setting, seed), rule, study["feedback"]["attacks"][0])
    while not run.finished:
        run.step()
    late = run.result().curve.query("round >= 0.8 * round.max()")
    return rule.__name__, study["data"]["split"], 100 * late["test_accuracy"].mean()


if __name__ == "__main__":
    rows = Parallel(n_jobs=-1)(
        delayed(measure)(study.content, rule, seed)
        for study in read_paper_file(HERE / "bucketing/study.toml")[1]
        for rule in (rfa_from_zero, krum_by_fourth_powers)
        for seed in range(SEEDS)
    )
    accuracy = pd.DataFrame(rows, columns=["rule", "split", "accuracy"]).groupby(["rule", "split"])[
        "accuracy"
    ]
    table = accuracy.agg(accuracy="mean", deviation="std", seeds="count")
    table.to_csv(HERE / "tables/authors-rules.csv", float_format="%.1f")
