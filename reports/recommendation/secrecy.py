"""How long a defence stays secret from `watcher`, in real training: python secrecy.py RUNS

It needs the finished study RUNS/mild. With no argument it only redraws the figure from the table.
"""

import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from byzgame.analysis.figures.canvas import FONT_SIZE, PALETTE, axes_of_size, render
from byzgame.simulate import Attack, Rule, parse_attack, parse_rule
from byzgame.simulate.attacks.base import Forgery, Memory, harm_of
from byzgame.simulate.attacks.scene import Scene
from byzgame.simulate.engine.run import Training
from byzgame.simulate.training.federation import Federation
from byzgame.study import load_run
from byzgame.study.planning.prepare import prepare

HERE = Path(__file__).parent
TABLE = HERE / "tables/secrecy.csv"
ROUNDS = 60


class Observed(Attack):
    """Plays the watcher, and notes how it fares beside an attacker who was told the defence."""

    def __init__(self, suspects: list[str], defense: Rule, mix: dict[str, float]) -> None:
        self._watcher = parse_attack(f"watcher({', '.join(suspects)})")
        self._informed, self._defense = parse_attack(f"she({defense})"), defense
        self._truth = np.array([mix.get(rule, 0) for rule in suspects])
        self.rows: list[dict[str, float]] = []

    def target(self) -> Rule | None:
        return self._watcher.target()

    def _alpha(self, scene: Scene, forgery: Forgery) -> float:
        updates = forgery.received(scene)
        outcomes = self._defense.outcomes(updates, scene.context("server"))
        return float(harm_of(outcomes, scene.honest.mean_in(updates.span)) / scene.honest.spread)

    def forge(self, scene: Scene, memory: Memory) -> Forgery:
        forgery = self._watcher.forge(scene, memory)
        counts = forgery.memory["counts"].numpy()
        self.rows.append(
            {
                "round": scene.round.number,
                "alpha": self._alpha(scene, forgery),
                "informed_alpha": self._alpha(scene, self._informed.forge(scene, {})),
                "belief_error": abs(counts / counts.sum() - self._truth).sum() / 2,
            }
        )
        return forgery


def measure(runs: Path) -> None:
    (outcome,) = load_run(runs / "mild").outcomes
    (plan,) = prepare(HERE / "mild.toml", runs / "mild", True, None).plans
    static = outcome.game.static_rule
    defenses = [d for d in outcome.point.defenses if d.rule == static or d.kind in ("uniform", "equilibrium")]
    tables = []
    for seed in plan.seeds:
        federation = Federation(plan.dataset, replace(plan.setting, rounds=ROUNDS), seed)
        for defense in defenses:
            attack = Observed(outcome.point.rules, parse_rule(defense.rule), defense.mix)
            training = Training(federation, defense.rule, attack, evaluate=False)
            while not training.finished:
                training.step()
            tables.append(pd.DataFrame(attack.rows).assign(defense=defense.title, seed=seed))
    pd.concat(tables).to_csv(TABLE, index=False, float_format="%.4g")


def draw() -> None:
    means = pd.read_csv(TABLE).groupby(["defense", "round"], sort=False).mean()
    means["reached"] = means["alpha"] / means["informed_alpha"]
    figure = Figure(figsize=(8, 2.6))
    panels = {
        "reached": "α, as a share of an informed attacker's",
        "belief_error": "error of the inferred mix",
    }
    for place, (column, label) in enumerate(panels.items()):
        _, ax = axes_of_size(3.5, 2.6, figure.add_axes((0.56 * place, 0, 0.44, 1)))
        lines = means[column].groupby("defense", sort=False)
        for (defense, line), colour, style in zip(lines, PALETTE, ("-", "--", ":"), strict=False):
            ax.plot(line.droplevel("defense"), style, color=colour, label=defense)
        ax.set_xlabel("rounds watched", fontsize=FONT_SIZE)
        ax.set_ylabel(label, fontsize=FONT_SIZE)
        ax.set_ylim(bottom=0)
        ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.legend(frameon=False, fontsize=FONT_SIZE)
    (HERE / "secrecy.png").write_bytes(render(figure)["png"])


if __name__ == "__main__":
    if sys.argv[1:]:
        measure(Path(sys.argv[1]))
    draw()
