"""Claims, and the one rule by which their intervals decide them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from ..results.intervals import mean_intervals, seeds_for
from ..results.wording import points

HELD, NOT_HELD, NEGLIGIBLE, UNCLEAR = "held", "not held", "no difference that matters", "unclear"
# From the least favourable verdict up, each with the column that counts its cases.
_COUNTS = {NOT_HELD: "not_held", UNCLEAR: "unclear", NEGLIGIBLE: "no_difference", HELD: "held"}
# A smaller difference in points of accuracy does not matter. "As good as" and "stays level" allow it.
MARGIN = 2.0
# An interval this much narrower than the gap that it must clear does so at least four times in five.
_NARROWER = 0.6
_MOST_SEEDS = 10_000

RULE = (
    "A claim says that a difference, in percentage points, lies above or below a bar. The bar is 0 for "
    f"“better”, and {MARGIN:g} points for “as good as”. Runs are paired by seed, and each case has a 95% "
    "interval over the seeds. A case held if its whole interval is on the claimed side of the bar, and did "
    "not hold if none of it is. Otherwise a case of “better” shows no difference that matters if its "
    f"interval lies within {MARGIN:g} points of 0, and any other case is unclear. A claim takes the verdict "
    "and the interval of its least favourable case. Intervals are not widened for the number of cases."
)


@dataclass(frozen=True, eq=False)
class Claim:
    """`values` is indexed by case and seed. The claim is that their mean lies on this `side` of the `bar`."""

    text: str
    values: pd.Series
    side: Literal[">", "<"] = ">"
    bar: float = 0.0

    def cases(self) -> pd.DataFrame:
        """A row for each case, with its interval, its verdict and, if that is unclear, the seeds it needs."""
        values = self.values.dropna().rename("value").rename_axis(["case", "seed"]).reset_index()
        # Equal counts of right answers must differ by exactly 0.
        values = values.round({"value": 9})
        cases = mean_intervals(values, ["case"], "value")
        cases = cases.assign(deviation=values.groupby("case")["value"].std()).reset_index()
        least, most = cases["low"] - self.bar, cases["high"] - self.bar
        if self.side == "<":
            least, most = -most, -least
        small = (self.bar == 0) & (least > -MARGIN) & (most < MARGIN)
        verdict = pd.Series(UNCLEAR, cases.index).mask(small, NEGLIGIBLE)
        verdict = verdict.mask(least > 0, HELD).mask(most <= 0, NOT_HELD)
        return cases.assign(
            claim=self.text,
            needs=f"{self.side} {self.bar:g}",
            verdict=verdict,
            seeds_needed=self._seeds_to_decide(cases).where(verdict == UNCLEAR),
            room=least.where(verdict != NOT_HELD, most),
        )

    def _seeds_to_decide(self, cases: pd.DataFrame) -> pd.Series:
        """If the mean and the deviation stay as they are."""
        gap = (cases["mean"] - self.bar).abs()
        if self.bar == 0:
            gap = np.maximum(gap, MARGIN - gap)
        return np.maximum(seeds_for(_NARROWER * gap, cases["deviation"], cases["seeds"]), cases["seeds"] + 1)

    def seeds_for_precision(self, within: float) -> int:
        """Taking these values as a pilot. A case far from the bar may stay rougher than `within`."""
        cases = self.cases()
        widths = np.maximum(within, (cases["mean"] - self.bar).abs() / 2)
        return int(max(seeds_for(widths, cases["deviation"], cases["seeds"]).dropna(), default=0))


def by_seed(runs: pd.DataFrame, column: str, case: str | None = None) -> pd.Series:
    """The mean of a column for each case and seed."""
    cases = runs[case].astype(str) if case else pd.Series("", runs.index)
    return runs.groupby([cases.rename("case"), "seed"], sort=False)[column].mean()


def verdicts(cases: pd.DataFrame) -> pd.DataFrame:
    """A row for each figure and claim: its least favourable case, and how its cases fell."""
    rows = []
    for _, own in cases.groupby(["figure", "claim"], sort=False):
        ranked = own.assign(rank=own["verdict"].map(list(_COUNTS).index))
        row = ranked.sort_values(["rank", "room"]).iloc[0].to_dict()
        row |= {column: (own["verdict"] == verdict).sum() for verdict, column in _COUNTS.items()}
        rows.append(
            row | {"seeds_needed": own["seeds_needed"].max() if row["verdict"] == UNCLEAR else np.nan}
        )
    columns = ["figure", "claim", "verdict", "needs", "mean", "low", "high", "case"]
    columns += ["held", "not_held", "unclear", "no_difference", "seeds", "seeds_needed"]
    return pd.DataFrame(rows, columns=columns)


def _seeds(run: int, needed: float) -> str:
    if pd.isna(needed):
        return f"{run:,}"
    amount = f"over {_MOST_SEEDS:,}" if needed > _MOST_SEEDS else f"about {float(f'{needed:.2g}'):,.0f}"
    return f"{run:,}; it would take {amount}"


def interval(mean: float, low: float, high: float) -> str:
    return points(mean) if pd.isna(low) else f"{points(mean)} [{points(low)}, {points(high)}]"


def readable(table: pd.DataFrame) -> pd.DataFrame:
    """The verdicts as a page prints them."""
    columns: dict[str, Iterable[str]] = {
        "Figure": table["figure"],
        "Claim": table["claim"],
        "Verdict": table["verdict"],
        "Needs": table["needs"],
        "Found": map(interval, table["mean"], table["low"], table["high"]),
        "Least favourable case": table["case"],
        "Cases held / not / no difference / unclear": map(
            "{} / {} / {} / {}".format,
            *(table[column] for column in ("held", "not_held", "no_difference", "unclear")),
        ),
        "Seeds": map(_seeds, table["seeds"], table["seeds_needed"]),
    }
    return pd.DataFrame({title: list(cells) for title, cells in columns.items()})
