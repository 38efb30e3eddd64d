"""How often our 95% intervals hold the true mean loss, in simulated studies whose truth is known."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from measure import print_table
from scipy import stats

from byzgame.analysis.results.intervals import assured_mean, mean_intervals, seeds_for
from byzgame.study.planning.study_file import PrecisionTable

STUDIES, FIXED, PILOT = 4000, 24, 5
PRECISION, WARY = PrecisionTable(within=2.0), PrecisionTable(within=2.0, fewest_seeds=100)
REAL_RUNS = Path(__file__).parents[1] / "reports/black-box/results/runs.parquet"
random = np.random.default_rng(0)


def wrecked(chance, size):
    return np.where(random.random(size) < chance, random.uniform(40, 70, size), random.normal(3, 1, size))


def laws():
    """For each law of the loss: its mean, and a function that draws from it."""
    found = {"normal": (5, partial(random.normal, 5, 3))}
    found["exponential"] = 5, partial(random.exponential, 5)
    for chance in (0.5, 0.2, 0.1, 0.05, 0.02):
        found[f"{chance:.0%} of runs wrecked"] = 3 + 52 * chance, partial(wrecked, chance)
    runs = pd.read_parquet(REAL_RUNS).query("figure == 'figure-3' and kind == 'uniform' and family == 'she'")
    runs = runs.loc[runs["setting"] == runs["setting"].iloc[-1]]
    real = (100 * (runs["baseline_accuracy"] - runs["test_accuracy"])).to_numpy()
    return found | {"real runs of the uniform mix, redrawn": (real.mean(), partial(random.choice, real))}


def covered(truth, samples):
    rows = pd.DataFrame({"study": np.repeat(range(STUDIES), list(map(len, samples)))})
    found = mean_intervals(rows.assign(loss=np.concatenate(samples)), ["study"], "loss")
    return f"{((found['low'] <= truth) & (truth <= found['high'])).mean():.1%}"


def row(name, truth, draw):
    fixed = draw((STUDIES, FIXED))
    low, high = stats.ttest_1samp(fixed, 0, axis=1).confidence_interval()
    needed = seeds_for(PRECISION.within, draw((STUDIES, PILOT)).std(1, ddof=1), PILOT)
    fresh, more = ([draw(asked.fresh_seeds(int(each))) for each in needed] for asked in (PRECISION, WARY))
    return {
        "loss": name,
        f"Student's, {FIXED} seeds": f"{((low <= truth) & (truth <= high)).mean():.1%}",
        f"ours, {FIXED} seeds": covered(truth, fixed),
        "ours, after a pilot": covered(truth, fresh),
        f"ours, {WARY.fewest_seeds} seeds": covered(truth, more),
        "the ceiling, after a pilot": f"{np.mean([assured_mean(each, 100) >= truth for each in fresh]):.1%}",
        "seeds, on average": f"{np.mean(list(map(len, fresh))):.0f}",
    }


if __name__ == "__main__":
    print_table("Coverage", [row(name, *law) for name, law in laws().items()])
