"""The bucketing paper: rules under the mimic attack, on even data and on data sorted by label."""

from itertools import pairwise

import pandas as pd

from ..results.record import BASELINE_RULE
from ..results.wording import points
from .claims import MARGIN, Claim, by_seed
from .results import RUN_KEYS, Exhibit, PaperResults

IID, SORTED, BUCKETS = "IID", "sorted", "sorted, buckets of 2"
# Karimireddy, He and Jaggi (2022) on MNIST, from the tables of epfml/byzantine-robust-noniid-optimizer.
# The rules stand in the order of their accuracy on sorted data.
PUBLISHED = pd.DataFrame.from_dict(
    {
        "mean": ["93.20", "92.73 ± 0.32", "92.67 ± 0.27"],
        "centered_clipping": ["93.16", "91.53 ± 0.06", "92.56 ± 0.21"],
        "rfa": ["92.92", "78.93 ± 9.27", "91.17 ± 0.51"],
        "median": ["90.80", "64.27 ± 3.70", "78.60 ± 3.15"],
        "krum": ["90.36", "37.33 ± 6.78", "53.15 ± 3.96"],
    },
    orient="index",
    columns=[IID, SORTED, BUCKETS],
)
_COLUMNS = {("iid", "plain"): IID, ("sorted", "plain"): SORTED, ("sorted", "bucketing"): BUCKETS}
_FRAGILE = ["rfa", "median", "krum"]
# The paper averages the tests of the last fifth of training.
_AVERAGED_FROM = 0.8


def mimic(results: PaperResults) -> Exhibit:
    runs = _late_accuracy(results)
    iid, uneven, buckets = (runs.loc[runs["column"] == column] for column in PUBLISHED)

    def gap(first: pd.DataFrame, second: pd.DataFrame, rules: list[str]) -> pd.Series:
        above, below = (
            by_seed(each.loc[each["name"].isin(rules)], "late", "name") for each in (first, second)
        )
        return above - below

    claims = [
        Claim("Sorted data hurts RFA, the median and Krum", gap(iid, uneven, _FRAGILE)),
        Claim("Sorted data costs the mean little", gap(iid, uneven, ["mean"]), "<", MARGIN),
        Claim("Buckets help RFA, the median and Krum", gap(buckets, uneven, _FRAGILE)),
        Claim("Buckets help centered clipping", gap(buckets, uneven, ["centered_clipping"])),
        Claim("On sorted data, the robust rules rank as published", _steps_down(uneven)),
        Claim("With buckets, the robust rules rank as published", _steps_down(buckets)),
    ]
    tidy = runs.groupby(["name", "column"], sort=False)["late"].agg(["mean", "std", "count"])
    ours = (tidy["mean"].map(points) + " ± " + tidy["std"].map(points)).unstack().reindex_like(PUBLISHED)
    beside = {
        f"{column}: {whose}": table[column].fillna("–")
        for column in PUBLISHED
        for whose, table in (("here", ours), ("published", PUBLISHED))
    }
    tables = {
        "": pd.DataFrame(beside).rename_axis("rule").reset_index(),
        "-values": tidy.set_axis(["accuracy", "deviation", "seeds"], axis=1)
        .rename_axis(["rule", "data"])
        .reset_index(),
    }
    return Exhibit({}, tables, claims)


def _late_accuracy(results: PaperResults) -> pd.DataFrame:
    """The attacked runs, with the rule's bare `name`, the table's `column` and the `late` accuracy."""
    runs = results.runs
    runs = runs.loc[(runs["rule"] != BASELINE_RULE) & runs["attack"].str.startswith("mimic")]
    curves = runs[RUN_KEYS].merge(results.curves)
    late = curves.loc[curves["round"] >= _AVERAGED_FROM * curves["round"].max()]
    runs = runs.join((100 * late.groupby(RUN_KEYS)["test_accuracy"].mean()).rename("late"), on=RUN_KEYS)
    return runs.assign(
        name=[base.partition("(")[0] for base in runs["base"]],
        column=[_COLUMNS.get(pair, "other") for pair in zip(runs["split"], runs["variant"], strict=True)],
    )


def _steps_down(runs: pd.DataFrame) -> pd.Series:
    """How far each robust rule is above the next one of the published order."""
    scores = runs.groupby(["seed", "name"])["late"].mean().unstack().reindex(columns=PUBLISHED.index[1:])
    steps = {f"{above} over {below}": scores[above] - scores[below] for above, below in pairwise(scores)}
    return pd.concat(steps, names=["case"])
