"""From tables/runs.csv to tables/worst.csv and privacy.png."""

from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from byzgame.analysis.figures.canvas import PALETTE
from byzgame.analysis.results.record import BASELINE_RULE, NO_ATTACK

HERE = Path(__file__).parent
CASE = ["where", "epsilon", "secure_sum", "rule"]


def worst_losses(runs: pd.DataFrame) -> pd.DataFrame:
    """Points lost beside FedAvg with no attack and no privacy, under the attack that is worst on average."""
    runs = runs.fillna({"where": "nowhere", "epsilon": np.inf})
    is_baseline = runs["rule"] == BASELINE_RULE
    plain = runs.loc[is_baseline & (runs["where"] == "nowhere") & (runs["secure_sum"] == 1)]
    baseline = runs["seed"].map(plain.set_index("seed")["test_accuracy"])
    runs = runs.assign(loss=100 * (baseline - runs["test_accuracy"])).loc[~is_baseline]
    cells = runs.groupby([*CASE, "attack"])["loss"].agg(worst="mean", low="min", high="max")
    table = cells.loc[cells.groupby(CASE)["worst"].idxmax()].reset_index("attack")
    table["unattacked"] = cells["worst"].xs(NO_ATTACK, level="attack")
    return table.round(2).reset_index()


def panel(ax: Axes, table: pd.DataFrame, along: str, title: str, colours: dict[str, str]) -> None:
    values = sorted(table[along].unique(), reverse=along == "epsilon")
    for rule, own in table.groupby("rule"):
        own, colour = own.set_index(along).loc[values], colours[str(rule)]
        ax.plot(own["worst"].to_numpy(), "o-", color=colour, label=rule)
        ax.plot(own["unattacked"].to_numpy(), ":", color=colour)
        ax.fill_between(range(len(values)), own["low"], own["high"], color=colour, alpha=0.15, linewidth=0)
    ax.set_xticks(range(len(values)), ["clip only" if np.isinf(each) else f"{each:,.0f}" for each in values])
    ax.set(title=title, xlabel="ε of the whole run" if along == "epsilon" else "clients in each sum")
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, loc="upper left")


if __name__ == "__main__":
    table = worst_losses(pd.read_csv(HERE / "tables/runs.csv"))
    table.to_csv(HERE / "tables/worst.csv", index=False)
    colours = dict(zip(table["rule"].unique(), PALETTE, strict=False))
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = {"client": "Noise on the clients", "server": "Noise on the server", "nowhere": "Secure sums"}
    for ax, (where, title) in zip(figure.subplots(1, 3, sharey=True), panels.items(), strict=True):
        along = "secure_sum" if where == "nowhere" else "epsilon"
        panel(ax, table.loc[table["where"] == where], along, title, colours)
    figure.axes[0].set(
        ylabel="points of accuracy lost\nat worst (solid), and with no attack (dotted)", ylim=(0, 90)
    )
    figure.savefig(HERE / "privacy.png", dpi=130)
