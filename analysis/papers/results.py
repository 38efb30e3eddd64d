"""The results of a paper's studies, and what is drawn from them."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import pandas as pd
from matplotlib.figure import Figure

from ..results.record import NO_ATTACK
from ..results.wording import assignments
from .claims import Claim

RUN_KEYS = ["setting", "seed", "rule", "attack"]
# The tables with several rows for a run, and what tells those rows apart.
DETAILS = {"curves": ["round"], "clients": ["round", "client"], "classes": ["round", "label"]}
TABLES = ("runs", *DETAILS)


@dataclass(frozen=True, eq=False)
class PaperResults:
    """`runs` has a row for each figure and training run. A `setting` is the JSON of all its keys."""

    paper: str
    runs: pd.DataFrame
    curves: pd.DataFrame
    clients: pd.DataFrame
    classes: pd.DataFrame

    def views(self, figure: str, along: tuple[str, ...]) -> Iterator[tuple[str, "PaperResults"]]:
        """A figure's runs, split and named by whatever differs among them besides the keys it plots `along`.

        The runs gain a column for each of those keys, and `accuracy` and `loss` in percentage points.
        """
        runs = self.runs.loc[self.runs["figure"] == figure]
        settings = pd.DataFrame.from_dict(
            {text: json.loads(text) for text in runs["setting"]}, orient="index"
        )
        varying = [key for key in settings if key not in along and settings[key].nunique(dropna=False) > 1]
        if "data" in varying:
            varying.remove("fingerprint")
        names = {
            text: assignments({str(key): json.loads(text)[key] for key in varying}) for text in settings.index
        }
        runs = runs.join(settings[list(along)], on="setting").assign(
            accuracy=100 * runs["test_accuracy"],
            loss=100 * (runs["baseline_accuracy"] - runs["test_accuracy"]),
        )
        runs["family"] = runs["family"].replace(NO_ATTACK, "no attack")
        for name, own in runs.groupby(runs["setting"].map(names), sort=False):
            yield str(name), replace(self, runs=own)


@dataclass(frozen=True, eq=False)
class Exhibit:
    """What one view of a figure shows. Figures, with their captions, and tables are keyed by a suffix."""

    figures: dict[str, tuple[Figure, str]] = field(default_factory=dict)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    claims: list[Claim] = field(default_factory=list)


def worst_attack(runs: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """In each group, the runs under the attack with the least validation accuracy over the seeds.

    Choosing on validation data keeps the test set out of the choice.
    """
    means = runs.groupby([*by, "attack"], sort=False)["validation_accuracy"].mean().reset_index()
    chosen = means.sort_values("validation_accuracy", kind="stable").drop_duplicates(by)
    return runs.merge(chosen[[*by, "attack"]])


def chosen_on_other_seeds(runs: pd.DataFrame, by: list[str], option: str, best: bool) -> pd.DataFrame:
    """In each group and seed, the run whose `option` has the best, or the worst, validation accuracy.

    The other seeds decide. A choice that had seen a seed's own luck would look better on it than it is.
    """
    scores = runs.groupby([*by, option], sort=False)["validation_accuracy"]
    own, seeds = runs["validation_accuracy"], scores.transform("count")
    elsewhere = ((scores.transform("sum") - own) / (seeds - 1)).where(seeds > 1, own)
    ranked = runs.iloc[elsewhere.round(9).argsort(kind="stable")]
    return ranked.drop_duplicates([*by, "seed"], keep="last" if best else "first").sort_index()
