"""A rule's rating as text: its losses, its place among the built-in rules, and reasons for doubt."""

from collections.abc import Iterator

import pandas as pd

from ..results.caveats import CLEAR, PLANNERS_BEATEN, beats_the_planners
from ..results.rating import ROOT_ALONE, ranking
from ..results.wording import listing, points

_LEADERS_SHOWN = 3


def worst_text(row: pd.Series) -> str:
    return ("≥ " if row["cut_short"] else "") + points(row["worst"])


def losses_table(own: pd.DataFrame) -> pd.DataFrame:
    columns = {"no attack": own["clean"].map(points), "at worst": own.apply(worst_text, axis=1)}
    columns["95% interval"] = own["low"].map(points) + " to " + own["high"].map(points)
    columns["worst attack"] = own["attack"]
    if own["uses_root"].any():
        columns["root data known"] = own["informed"].map(points)
    return pd.DataFrame(columns).set_axis(list(own["setting"]))


def standing(own: pd.DataFrame, built_in: pd.DataFrame) -> tuple[str, pd.DataFrame | None]:
    """The rule's place, and a table of it between its neighbours.

    That has the leaders too, the best rule without root data, and root data alone.
    """
    rule = own["rule"].iloc[0]
    everyone = pd.concat([built_in[built_in["rule"] != rule], own])
    order = ranking(everyone)
    if pd.isna(order[rule]):
        return "It has no place among the built-in rules, since it does not admit every setting.", None
    rules = list(order.dropna().index)
    place, rootless = rules.index(rule), set(everyone.loc[~everyone["uses_root"], "rule"])
    shown = {*rules[:_LEADERS_SHOWN], *rules[max(0, place - 1) : place + 2], ROOT_ALONE}
    shown.add(next(each for each in rules if each in rootless))
    table = everyone.assign(text=everyone.apply(worst_text, axis=1)).pivot(
        index="rule", columns="setting", values="text"
    )
    table = table.loc[[each for each in rules if each in shown], list(own["setting"])]
    marks = {ROOT_ALONE: " (root data alone)", rule: "  ◀"}
    labels = [f"{rules.index(each) + 1:>2}. {each}{marks.get(each, '')}" for each in table.index]
    sentence = f"By its mean worst loss, it is number {place + 1} of {len(rules)} beside the built-in rules:"
    return sentence, table.set_axis(labels).rename_axis(columns=None)


def doubts(own: pd.DataFrame, built_in: pd.DataFrame) -> Iterator[str]:
    """Why a result may be better than the rule is."""
    mine = own.set_index("setting")
    others = built_in[built_in["rule"] != own["rule"].iloc[0]]
    alone = built_in[built_in["rule"] == ROOT_ALONE].set_index("setting")["clean"].reindex(mine.index)
    if ((mine["worst"] - mine["clean"] < CLEAR) & (mine["clean"] > alone - CLEAR)).all():
        yield (
            "Attacks hardly hurt this rule, but with no attack it does no better than training on the root "
            "data alone. It may simply ignore the clients."
        )
    rivals = others if own["uses_root"].any() else others[~others["uses_root"]]
    best = rivals.groupby("setting")["worst"].min().reindex(mine.index)
    if ahead := list(mine.index[(mine["worst"] < best - CLEAR) & ~mine["cut_short"]]):
        kind = "" if own["uses_root"].any() else " that needs no root data"
        yield (
            f"It clearly beats every built-in rule{kind} in {listing(ahead)}. Suspect the attacks first: "
            "none was designed with this rule in mind. Write one that is, and play it in a study."
        )
    simple = list(map(beats_the_planners, mine["attack"], mine["worst"] - mine["clean"]))
    if settings := list(mine.index[simple]):
        yield f"In {listing(settings)}, {PLANNERS_BEATEN}"
