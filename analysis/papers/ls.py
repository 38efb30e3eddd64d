"""The LS paper: rules with and without linear scalarization, beside bucketing and NNM."""

import pandas as pd

from ..figures.canvas import BLUE, GREEN, GREY, ORANGE, PALETTE, VERMILION
from ..figures.panels import Panels, Style, draw_bands, draw_intervals
from ..results.intervals import mean_intervals
from ..results.record import BASELINE_RULE, NO_ATTACK
from ..results.wording import points
from .claims import MARGIN, Claim, by_seed
from .results import RUN_KEYS, Exhibit, PaperResults

PLAIN, LS, LS_MEDIAN, BUCKETING, NNM = "plain", "LS", "LS, median radius", "bucketing", "NNM"
FEDAVG = "FedAvg, no attack"
STYLES = {
    PLAIN: Style(VERMILION, "s", "--"),
    LS: Style(BLUE, "o", "-", 1.6),
    LS_MEDIAN: Style(PALETTE[4], "D", "-", 1.6),
    BUCKETING: Style(ORANGE, "^", "-."),
    NNM: Style(GREEN, "v", ":", 1.6),
    FEDAVG: Style(GREY, "", ":", 1),
}
ACCURACY = "test accuracy, %"
_VARIANTS = {"ls": LS, "ls-median": LS_MEDIAN, "nnm": NNM}
_COORDINATEWISE = ["median", "trmean"]


def defended(results: PaperResults) -> pd.DataFrame:
    """The runs other than the baseline, with variants named as the figures name them."""
    runs = results.runs.loc[results.runs["rule"] != BASELINE_RULE]
    return runs.assign(variant=runs["variant"].replace(_VARIANTS))


def along_alpha_b(runs: pd.DataFrame) -> pd.DataFrame:
    """The LS runs in order of α_b, each variant starting from the plain rule, which is α_b = 0."""
    swept, plain = runs.loc[runs["variant"].isin([LS, LS_MEDIAN])], runs.loc[runs["variant"] == PLAIN]
    starts = [plain.assign(variant=variant) for variant in swept["variant"].unique()]
    runs = pd.concat([*starts, swept.loc[swept["alpha_b"] > 0]]).sort_values("alpha_b", kind="stable")
    return runs.assign(x=runs["alpha_b"].map("{:g}".format))


def gain(runs: pd.DataFrame, variant: str, over: str, column: str = "accuracy") -> pd.Series:
    """How far one variant is above another, for each rule and seed."""
    first, second = (by_seed(runs.loc[runs["variant"] == name], column, "base") for name in (variant, over))
    return first - second


def _attacked(runs: pd.DataFrame) -> pd.DataFrame:
    return runs.loc[runs["attack"] != NO_ATTACK]


def alpha_b(results: PaperResults) -> Exhibit:
    runs = along_alpha_b(defended(results))
    runs = runs.loc[runs["variant"] == LS]
    table = mean_intervals(runs, ["base", "family", "x"], "accuracy").reset_index()
    panels = Panels(table, None, "base", (1.9, 2.4))
    draw_intervals(panels, table, "x", "family")
    attacked = _attacked(runs)
    lower = by_seed(attacked.loc[attacked["alpha_b"].between(0, 1, "neither")], "accuracy", "x")
    top = attacked.loc[attacked["alpha_b"] == 1].groupby("seed")["accuracy"].mean()
    lead = lower.rsub(top, level="seed").rename("α_b = {}".format, level="case")
    caption = "Final test accuracy of F∘LS as α_b varies, with 95% intervals. α_b = 0 is the plain rule."
    return Exhibit(
        {"": (panels.finish("$α_b$", ACCURACY), caption)},
        {"": table.rename(columns={"base": "rule", "family": "attack", "x": "alpha_b", "mean": "accuracy"})},
        [
            Claim("α_b = 1 beats a lower α_b, over all rules and attacks", lead),
            Claim("A lower α_b is only slightly worse", lead, "<", MARGIN),
        ],
    )


def iid(results: PaperResults) -> Exhibit:
    runs = _attacked(defended(results))
    return _variants(results, [Claim("LS is as good as the plain rule", gain(runs, LS, PLAIN), bar=-MARGIN)])


def skewed_table(results: PaperResults) -> Exhibit:
    runs = _attacked(defended(results))
    mended = runs.loc[runs["base"].isin(_COORDINATEWISE) & (runs["variant"] == LS)]
    claims = [
        Claim("LS beats the plain rule", gain(runs, LS, PLAIN)),
        Claim("LS is as good as bucketing", gain(runs, LS, BUCKETING), bar=-MARGIN),
        Claim("LS is as good as NNM", gain(runs, LS, NNM), bar=-MARGIN),
        Claim(
            "With LS, median and trimmed mean lose little against unattacked FedAvg",
            by_seed(mended, "loss", "base"),
            "<",
            MARGIN,
        ),
    ]
    return Exhibit({}, _tables(results), claims)


def skewed(results: PaperResults) -> Exhibit:
    runs = _attacked(defended(results))
    claims = [
        Claim(
            "LS beats plain median and trimmed mean",
            gain(runs.loc[runs["base"].isin(_COORDINATEWISE)], LS, PLAIN),
        ),
        Claim("LS is as good as the plain rule", gain(runs, LS, PLAIN), bar=-MARGIN),
    ]
    return _variants(results, claims)


def _variants(results: PaperResults, claims: list[Claim]) -> Exhibit:
    runs = defended(results)
    baseline = results.runs.loc[results.runs["rule"] == BASELINE_RULE, RUN_KEYS].assign(variant=FEDAVG)
    everywhere = baseline.merge(runs[["base", "family"]].drop_duplicates(), how="cross")
    curves = pd.concat([runs[everywhere.columns], everywhere]).merge(results.curves)
    curves["accuracy"] = 100 * curves["test_accuracy"]
    panels = Panels(curves, "base", "family", (1.35, 1.3))
    draw_bands(panels, curves, "accuracy", "variant", STYLES)
    for ax, _ in panels:
        ax.set_ylim(0, 100)
    caption = "Test accuracy in training, by rule and attack. Bands run from the lowest seed to the highest."
    return Exhibit({"": (panels.finish("round", ACCURACY), caption)}, _tables(results), claims)


def _tables(results: PaperResults) -> dict[str, pd.DataFrame]:
    """Final accuracy: tidy, and as a paper prints it, with half the 95% interval after the ±."""
    tidy = mean_intervals(defended(results), ["rule", "family"], "accuracy").reset_index()
    cells = tidy["mean"].map(points) + " ± " + (tidy["high"] - tidy["mean"]).map(points)
    wide = tidy.assign(cell=cells).pivot(index="rule", columns="family", values="cell")
    wide = wide.reindex(index=tidy["rule"].unique(), columns=tidy["family"].unique())
    return {
        "": wide.reset_index(),
        "-intervals": tidy.rename(columns={"family": "attack", "mean": "accuracy"}),
    }


def root(results: PaperResults) -> Exhibit:
    runs = defended(results)
    runs = runs.assign(x=(100 * runs["byzantine"] / runs["clients"]).map("{:.3g}".format))
    table = mean_intervals(runs, ["family", "rule", "x"], "accuracy").reset_index()
    panels = Panels(table, None, "family", (1.35, 2.2))
    draw_intervals(panels, table, "x", "rule")
    attacked = _attacked(runs.assign(case=runs["x"] + "% attackers"))
    ours, theirs = (
        by_seed(attacked.loc[attacked["rule"] == rule], "accuracy", "case")
        for rule in ("ls_root(radius=1)", "fltrust")
    )
    caption = "Final test accuracy of the rules that use root data, with 95% intervals."
    return Exhibit(
        {"": (panels.finish("attackers, % of clients", ACCURACY), caption)},
        {"": table.rename(columns={"family": "attack", "x": "attackers", "mean": "accuracy"})},
        [Claim("ls_root beats FLTrust", ours - theirs)],
    )
