"""What papers print: scores by rule and attack, curves by rule, and a sweep's worst losses as a grid."""

import itertools
import math
from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from ..figures.grids import loss_maps, overlaid_curves
from ..results.record import NO_ATTACK
from ..results.run import Outcome, Run
from .export import Best

NOT_ADMITTED = "n/a"
MOST_PANELS = 6
# Past this many cells, a sweep's heat maps could not be read.
MOST_CELLS = 2_000


def _scores(outcome: Outcome) -> pd.DataFrame:
    """A row for each defence and attack. Attacks tuned to the defence go by one name, to share a column."""
    impact, yardstick = outcome.impact, outcome.point.yardstick
    cells = impact.cells.join(impact.score_deviations.rename("deviation"), on=["rule", "attack"])
    rows = [
        row | {"defense": defense.title, "name": name}
        for rule, defense in impact.defenses.items()
        for row in cells.loc[cells["rule"] == rule].to_dict("records")
        if row["attack"] in defense.attacks
        for name in dict.fromkeys([defense.brief(row["attack"]), *{row["attack"]} & {*outcome.point.attacks}])
    ]
    table = pd.DataFrame(rows)
    # What looks equal in print ties.
    merit = yardstick.sign * table["score"].map(yardstick.text).map(_value)
    rivals = merit.groupby(table["name"])
    return table.assign(best=(merit == rivals.transform("max")) & (rivals.transform("size") > 1))


def _value(text: str) -> float:
    return float(pd.to_numeric(text, errors="coerce"))


def _curves(outcome: Outcome) -> pd.DataFrame:
    curves = outcome.curves.loc[outcome.curves["seed"].isin(outcome.impact.seeds)]
    curves = curves.assign(score=outcome.point.yardstick.shown(curves["test_score"]))
    runs = _scores(outcome)[["defense", "name", "rule", "attack"]].merge(curves)
    table = runs.groupby(["name", "defense", "round"], sort=False)["score"].agg(score="mean", deviation="std")
    return table.reset_index().rename(columns={"name": "attack"})


def tables(outcome: Outcome) -> dict[str, pd.DataFrame]:
    scores, text = _scores(outcome), outcome.point.yardstick.text
    wide: dict[str, dict[str, str]] = {}
    for row in scores.to_dict("records"):
        cell = text(row["score"]) + ("" if math.isnan(row["deviation"]) else f" ± {text(row['deviation'])}")
        wide.setdefault(row["defense"], {})[row["name"]] = Best(cell) if row["best"] else cell
    attacks = list(scores["name"].unique())
    rows = [[defense, *(own.get(attack, "–") for attack in attacks)] for defense, own in wide.items()]
    rows += [[label, *[NOT_ADMITTED] * len(attacks)] for label in outcome.point.not_admitted]
    values = scores[["defense", "name", "score", "deviation", "seeds", "best"]]
    return {
        "rule-by-attack": pd.DataFrame(rows, columns=["rule", *attacks], dtype=object),
        "rule-by-attack-values": values.rename(columns={"name": "attack"}),
        "curves-by-rule": _curves(outcome),
    }


def curves_figure(outcome: Outcome) -> Figure:
    """With no attack, and under the attacks that the most defences met, the most harmful first."""
    attacks = _scores(outcome).groupby("name", sort=False)["loss"].agg(["size", "mean"])
    ranked = attacks.sort_values(["size", "mean"], ascending=False, kind="stable").index
    shown = list(dict.fromkeys([NO_ATTACK, *ranked]))[:MOST_PANELS]
    curves = pd.DataFrame({"attack": shown}).merge(_curves(outcome))
    return overlaid_curves(curves, outcome.point.yardstick)


def _axes(run: Run) -> tuple[str, list[str]]:
    """The swept key that runs across, which is the attackers' if it is swept, and the others."""
    keys = list(run.record.points[0].swept)
    across = next((key for key in keys if key.endswith(("byzantine", "byzantine_share"))), keys[0])
    return across, [key for key in keys if key != across]


def worst_losses(run: Run) -> pd.DataFrame | None:
    """A row for each defence and point of a sweep; None if nothing was trained, or in different metrics."""
    points, (across, others) = run.record.points, _axes(run)
    labels = [label for each in points for label in (*(d.label for d in each.defenses), *each.not_admitted)]
    if not len(run.trainings) or len({point.yardstick.name for point in points}) > 1:
        return None
    places: list[tuple[dict[str, Any], Outcome | None]] = [(each.point.swept, each) for each in run.outcomes]
    places += [(swept, None) for swept in run.record.left_out]
    if all(isinstance(swept[across], int | float) for swept, _ in places):
        places.sort(key=lambda place: place[0][across])
    rows = [
        (
            label,
            ", ".join(str(swept[key]) for key in others),
            str(swept[across]),
            *_worst_loss(outcome, label),
        )
        for label, (swept, outcome) in itertools.product(dict.fromkeys(labels), places)
    ]
    cells = pd.DataFrame(rows, columns=["defense", "row", "column", "loss", "text"])
    return cells if 0 < len(cells) <= MOST_CELLS else None


def _worst_loss(outcome: Outcome | None, label: str) -> tuple[float, str]:
    if outcome is None or label in outcome.point.not_admitted:
        return math.nan, NOT_ADMITTED
    rule = next((each.rule for each in outcome.point.defenses if each.label == label), None)
    if rule not in outcome.standings.index:
        return math.nan, "–"
    row = outcome.standings.loc[[rule]].iloc[0]
    return row["impact"], ("" if row["complete"] else "≥ ") + outcome.point.yardstick.text(row["impact"])


def worst_loss_table(cells: pd.DataFrame, run: Run) -> pd.DataFrame:
    across, others = _axes(run)
    wide = cells.groupby(["defense", "row", "column"], sort=False)["text"].first().unstack(sort=False)
    wide = wide.rename(columns=lambda value: f"{across} = {value}").reset_index()
    return wide.rename(columns={"row": ", ".join(others)}) if others else wide.drop(columns="row")


def worst_loss_figure(cells: pd.DataFrame, run: Run) -> tuple[Figure, str]:
    (across, others), yardstick = _axes(run), run.record.points[0].yardstick
    cells = cells.assign(panel=cells["defense"]) if others else cells.assign(panel="", row=cells["defense"])
    down = ", ".join(key.rpartition(".")[2] for key in others)
    caption = (
        f"The {yardstick.loss_name} at worst, for each defence in each setting. ≥ marks a defence that was "
        "stopped early, whose worst case may be far higher. n/a marks a setting that it does not admit, "
        "and a dash one in which it was not trained."
    )
    return loss_maps(cells, across.rpartition(".")[2], down, yardstick), caption
