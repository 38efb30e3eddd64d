"""The report and figures for a bare payoff table."""

import json

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from ...gametheory import evaluate, fictitious_play, knowledge_curve
from ..figures.canvas import BLUE, FONT_SIZE, GREY, VERMILION, axes_of_size, legend_above, wrap
from ..figures.game import heat_map, mix_figure
from ..results.formats import strategy_format
from ..results.table_solution import TableSolution
from ..results.wording import count
from . import table_findings as findings
from .page import page_files

MOST_CELLS_WITH_CURVE = 40_000


def table_report_files(solution: TableSolution, source: str, quantity: str) -> dict[str, bytes]:
    """Path to content for `report.html`, its figures, `solution.json` and `strategy.json`."""
    label = f"{quantity} ({'higher' if solution.higher_is_better else 'lower'} is better for the server)"
    learning = fictitious_play(
        solution.losses, solution.chosen.defense, prior=solution.prior, seed=solution.seed
    )
    figures = {
        "mix": mix_figure(pd.Series(solution.chosen.defense, solution.rules)),
        "payoff": heat_map(solution.shown(solution.losses), label),
        "learning": _learning_figure(
            solution.shown(learning.losses), solution.shown(learning.white_box), quantity
        ),
    }
    if solution.losses.size <= MOST_CELLS_WITH_CURVE:
        figures["knowledge"] = _knowledge_figure(solution, quantity)
    files = page_files(
        "table_report.html.jinja",
        figures,
        source=source,
        solution=solution,
        findings=findings,
        drawn=list(figures),
        learning=_learning_sentence(learning.rounds_to(0.9), len(learning.losses) - 1),
    )
    result = solution.to_json()
    strategy = {"format": strategy_format(result["defense"]), "defense": result["defense"]}
    stored = {"solution.json": result, "strategy.json": strategy}
    return {name: (json.dumps(data, indent=2) + "\n").encode() for name, data in stored.items()} | files


def _learning_sentence(rounds: int | None, played: int) -> str:
    if rounds == 0:
        return "An attacker who watches the draws learns nothing: its blind attack is already as strong."
    when = f"after {count(rounds, 'round')}" if rounds else f"only after more than {played} rounds"
    return f"An attacker who sees each draw has nine tenths of all that it can gain by learning {when}."


def _knowledge_figure(solution: TableSolution, quantity: str) -> Figure:
    curve = knowledge_curve(solution.losses, solution.prior)
    fixed = evaluate(solution.losses, solution.game.defense, solution.prior)
    figure, ax = axes_of_size(5.5, 2.6)
    ends = solution.shown(np.array([fixed.black_box, fixed.white_box_dynamic]))
    ax.plot([0, 1], ends, "--", color=VERMILION, label="the equilibrium")
    ax.plot(curve.informed, solution.shown(curve.values), color=BLUE, label="the best mix for that chance")
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _finish(ax, "chance that the attacker knows the mix", quantity)
    return figure


def _learning_figure(values: np.ndarray, white_box: float, quantity: str) -> Figure:
    figure, ax = axes_of_size(5.5, 2.6)
    ax.axhline(white_box, linestyle="--", color=VERMILION, label="white-box value")
    ax.plot(values, color=BLUE, label="against the learning attacker")
    ax.set_xscale("symlog", linthresh=1, linscale=0.3)
    ax.xaxis.set_major_formatter("{x:g}")
    _finish(ax, "rounds that the attacker has seen", quantity)
    return figure


def _finish(ax: Axes, across: str, quantity: str) -> None:
    ax.margins(x=0)
    ax.yaxis.set_major_formatter("{x:.6g}")
    ax.grid(color=GREY, alpha=0.2)
    ax.set_xlabel(across, fontsize=FONT_SIZE)
    ax.set_ylabel(wrap(quantity), fontsize=FONT_SIZE)
    legend_above(ax, columns=2)
