"""The black-box paper: the impact of attacks on static and dynamic servers."""

from collections.abc import Callable
from functools import partial

import pandas as pd
from matplotlib.figure import Figure

from ..figures.canvas import BLUE, GREEN, GREY, ORANGE, PALETTE, VERMILION
from ..figures.panels import Panels, Style, draw_intervals
from ..results.intervals import mean_intervals
from ..results.record import BASELINE_RULE, NO_ATTACK
from .claims import MARGIN, Claim, by_seed
from .results import Exhibit, PaperResults, chosen_on_other_seeds

UNDEFENDED, WHITE_BOX, EQUILIBRIUM = "no defence", "white-box dynamic", "α-equilibrium (white-box)"
UNIFORM, WEIGHTED = "black-box uniform", "black-box weighted"
STYLES = {
    UNDEFENDED: Style(GREY, "x", ":"),
    "multi_krum(m=10)": Style(ORANGE, "v", "--", 1),
    "median": Style(PALETTE[5], "^", "--", 1),
    "trmean(fraction=0.2)": Style(PALETTE[4], "<", "--", 1),
    "bulyan": Style(GREY, ">", "--", 1),
    WHITE_BOX: Style(VERMILION, "s", "-", 1.6),
    UNIFORM: Style(BLUE, "o", "-", 1.6),
    WEIGHTED: Style(GREEN, "D", "-", 1.6),
    EQUILIBRIUM: Style(PALETTE[6], "*", "-.", 1.3),
}
AXES: dict[str, tuple[str, Callable[[pd.DataFrame], pd.Series]]] = {
    "attackers": (
        "attackers, % of clients",
        lambda runs: (100 * runs["byzantine"] / runs["clients"]).round(1),
    ),
    "clients": ("clients", lambda runs: runs["clients"]),
    "split": ("split", lambda runs: runs["split"]),
}
CAPTION = (
    "Test accuracy lost against unattacked FedAvg, floored at 0, with 95% intervals over the seeds. {} "
    "The scale is logarithmic past {:g} points."
)
LINEAR_TO = 2


def servers(runs: pd.DataFrame) -> pd.DataFrame:
    """The loss of each server, by `x`, family of attacks and seed.

    A white-box attacker plays the family's most harmful attack. A black-box attacker draws one uniformly and
    keeps it for the run, so its expected harm is the mean.
    """
    runs = runs.loc[runs["attack"] != NO_ATTACK]
    static, uniform, weighted, equilibrium = (
        runs.loc[runs["kind"] == kind] for kind in ("rule", "uniform", "weighted", "equilibrium")
    )
    most_harmful = partial(chosen_on_other_seeds, by=["x", "family"], option="attack", best=False)
    lines = [
        static.assign(server=static["rule"].replace(BASELINE_RULE, UNDEFENDED)),
        most_harmful(uniform).assign(server=WHITE_BOX),
        uniform.assign(server=UNIFORM),
        weighted.assign(server=WEIGHTED),
        most_harmful(equilibrium).assign(server=EQUILIBRIUM),
    ]
    groups = pd.concat(lines).groupby(["server", "kind", "x", "family", "seed"], sort=False)
    return groups[["loss", "validation_accuracy"]].mean().reset_index()


def agnostic(results: PaperResults) -> Exhibit:
    losses = servers(results.runs.assign(x=AXES["attackers"][1]))
    bare, defended = (losses.loc[(losses["server"] == UNDEFENDED) == wanted] for wanted in (True, False))
    static = defended.loc[defended["kind"] == "rule"]
    dynamic = defended.loc[defended["server"].isin([UNIFORM, WEIGHTED])]

    def growth(rows: pd.DataFrame, case: str) -> pd.Series:
        most, fewest = (rows.loc[rows["x"] == share] for share in (rows["x"].max(), rows["x"].min()))
        return by_seed(most, "loss", case) - by_seed(fewest.loc[fewest["x"] < rows["x"].max()], "loss", case)

    claims = [
        Claim(
            "Dynamic servers are as good as the average static rule",
            by_seed(static, "loss", "family") - by_seed(dynamic, "loss", "family"),
            bar=-MARGIN,
        ),
        Claim(
            "With no defence, the loss grows from the fewest attackers to the most", growth(bare, "family")
        ),
        Claim("With a defence, the loss stays level", growth(defended, "family"), "<", MARGIN),
        Claim(
            "With no defence, label flipping costs little even with the most attackers",
            by_seed(bare.loc[(bare["family"] == "label_flip") & (bare["x"] == bare["x"].max())], "loss"),
            "<",
            MARGIN,
        ),
    ]
    note = "These attacks know no rule, so white-box dynamic and black-box uniform are the same runs."
    return _exhibit(losses, "attackers", note, claims)


def adaptive(results: PaperResults, axis: str) -> Exhibit:
    runs = results.runs.assign(x=AXES[axis][1])
    losses = servers(runs)
    # Along the attackers' share the paper speaks of each attack; elsewhere, of each setting.
    loss = partial(by_seed, column="loss", case="family" if axis == "attackers" else "x")
    static = losses.loc[(losses["kind"] == "rule") & (losses["server"] != UNDEFENDED)]
    best = loss(chosen_on_other_seeds(static, ["x", "family"], "server", best=True))
    white_box, uniform, weighted, equilibrium = (
        loss(losses.loc[losses["server"] == name]) for name in (WHITE_BOX, UNIFORM, WEIGHTED, EQUILIBRIUM)
    )
    claims = [
        Claim("Black-box uniform beats the best static rule", best - uniform),
        Claim("Black-box uniform beats the average static rule", loss(static) - uniform),
        Claim("Black-box uniform beats white-box dynamic", white_box - uniform),
        Claim("Black-box weighted beats black-box uniform", uniform - weighted),
        Claim("Ours: the α-equilibrium beats white-box dynamic", white_box - equilibrium),
    ]
    note = (
        "A static rule meets the attack tuned to it. A white-box attacker plays the most harmful of the "
        "tuned attacks, and a black-box attacker one drawn at random."
    )
    exhibit = _exhibit(losses, axis, note, claims)
    mixes = runs.loc[runs["kind"] == "equilibrium", ["x", "rule"]].drop_duplicates()
    exhibit.tables["-equilibria"] = mixes.rename(columns={"x": axis, "rule": "equilibrium"})
    return exhibit


def _exhibit(losses: pd.DataFrame, axis: str, note: str, claims: list[Claim]) -> Exhibit:
    table = mean_intervals(losses, ["family", "server", "x"], "loss").reset_index()
    names = {"family": "attack", "x": axis, "mean": "loss"}
    figure = _figure(table, AXES[axis][0])
    return Exhibit({"": (figure, CAPTION.format(note, LINEAR_TO))}, {"": table.rename(columns=names)}, claims)


def _figure(table: pd.DataFrame, label: str) -> Figure:
    impact = table.assign(**{end: table[end].clip(0, 100) for end in ("mean", "low", "high")})
    impact["x"] = [f"{value:g}" if isinstance(value, float) else value for value in impact["x"]]
    panels = Panels(impact, None, "family", (max(7 / impact["family"].nunique(), 2.3), 2.8))
    draw_intervals(panels, impact, "x", "server", STYLES)
    ticks = [0, 1, 2, 5, 10, 20, 50, 100]
    for ax, _ in panels:
        ax.set_yscale("symlog", linthresh=LINEAR_TO, linscale=0.5)
        ax.set_yticks(ticks, list(map(str, ticks)))
        ax.set_ylim(-0.1, max(LINEAR_TO, 1.1 * impact[["mean", "high"]].max().max()))
    return panels.finish(label, "impact, in points")
