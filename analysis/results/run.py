"""A finished study, as tidy tables and as what they show."""

import math
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import pandas as pd

from .backdoor import SuccessRates
from .caveats import warnings
from .formats import SUMMARY_FORMAT, strategy_format
from .impact import Impact
from .matrix import UNIFORM, Game, Matrix
from .record import Defense, Point, Record, grid_of
from .schema import COLUMNS, table_of


@dataclass(frozen=True, eq=False, repr=False)
class Outcome:
    """The results of one setting."""

    record: Record
    point: Point
    payoff: pd.DataFrame
    attacked_payoff: pd.DataFrame
    curves: pd.DataFrame
    trainings: pd.DataFrame
    clients: pd.DataFrame
    classes: pd.DataFrame
    failures: pd.DataFrame
    harm: pd.DataFrame
    successes: pd.DataFrame
    log: pd.DataFrame

    @cached_property
    def matrix(self) -> Matrix | None:
        return None if self.record.command == "train" else Matrix(self.point, self.payoff, harm=self.harm)

    @cached_property
    def harm_matrix(self) -> Matrix | None:
        """The foreseen harm, if the study measured planning attacks."""
        return Matrix(self.point, self.harm, "harm") if self.point.planners else None

    @cached_property
    def impact(self) -> Impact:
        return Impact(self.point, self.trainings)

    @cached_property
    def attacked_matrix(self) -> Matrix | None:
        """α on rounds of attacked training. It only orders the race."""
        measured = len(self.attacked_payoff) > 0
        return Matrix(self.point.listed_only(), self.attacked_payoff) if measured else None

    @cached_property
    def confirmation(self) -> Impact | None:
        """The recommended defence on the fresh seeds, if there are any and none of their runs failed."""
        if not (self.recommended and self.point.fresh_seeds):
            return None
        alone = replace(self.point, defenses=[self.recommended])
        impact = Impact(alone, self.trainings, self.point.fresh_seeds)
        return impact if len(impact.worst) else None

    @property
    def reported(self) -> Impact:
        """Where the recommended defence's figures come from."""
        return self.confirmation or self.impact

    @cached_property
    def standings(self) -> pd.DataFrame:
        """Those of the contest, with the recommended defence's reported figures in place of its own."""
        table = self.impact.standings.copy()
        if self.confirmation:
            figures = ["attack", "impact", "low", "high", "unattacked_loss"]
            table.loc[self.confirmation.worst.index, figures] = self.confirmation.worst[figures]
        return table

    @cached_property
    def success(self) -> SuccessRates | None:
        """The backdoor's success, if any defence met all its backdoor attacks beside the baseline."""
        rates = self.point.backdoor and SuccessRates(self.point, self.successes)
        return rates if rates and len(rates.worst) and not math.isnan(rates.unattacked()) else None

    @cached_property
    def reported_success(self) -> SuccessRates | None:
        """That against the recommended defence, on the seeds of its other figures."""
        if not (self.success and self.recommended):
            return None
        return SuccessRates(
            replace(self.point, defenses=[self.recommended]), self.successes, self.reported.seeds
        )

    @property
    def backdoor_gets_in(self) -> bool:
        """Whether an attack on the recommended defence clearly succeeds more than the study accepts."""
        rates, rule = self.reported_success, str(self.point.winner)
        return bool(rates and rates.excess(rule, "low").max() > rates.backdoor.acceptable_success)

    @property
    def learnt(self) -> float:
        """How much better than a guess the baseline is. It is infinite if the guess's score is not known."""
        point = self.point
        return (
            math.inf if point.guess is None else point.yardstick.sign * (self.reported.baseline - point.guess)
        )

    @cached_property
    def impact_by_root_knowledge(self) -> dict[str, float]:
        """The worst impact of a winner that uses root data, with that data `known` and `secret`."""
        defense, point = self.recommended, self.point
        if not (defense and point.root_twins):
            return {}
        twin = replace(defense, attacks=[point.root_twins.get(attack, attack) for attack in defense.attacks])
        other = Impact(replace(point, defenses=[twin]), self.trainings, self.reported.seeds)
        names = ("known", "secret") if point.knows_root else ("secret", "known")
        tables = zip(names, (self.reported.worst, other.worst), strict=True)
        return {name: float(worst["impact"].iloc[0]) for name, worst in tables if len(worst)}

    @cached_property
    def correlations(self) -> dict[str, float]:
        """How well the trained losses are ranked by α, along clean and attacked training, and by the harm."""
        matrices = {"clean": self.matrix, "attacked": self.attacked_matrix, "harm": self.harm_matrix}
        return {name: each.correlation(self.impact.losses) for name, each in matrices.items() if each}

    @cached_property
    def rounds(self) -> dict[str, int]:
        """Rounds of training by purpose, stored ones included. A run that diverged counts in full.

        `alpha` has a run for each seed and each pass that measured α. `grid` is what `selection` would be
        with no race. Only a study that chose its learning rates has `rates`, and only one that set aside
        a whole grid has `pilot`.
        """
        point = self.point
        if point.recorded:
            return dict.fromkeys(("alpha", "selection", "confirmation", "grid"), 0)
        responses = {each.attack for each in (*point.responses, *point.harm_responses)}
        responses -= {*point.attacks, *point.planners}
        passes = (self.matrix is not None) + len(responses) + (self.attacked_matrix is not None)
        chosen_on = int(self.trainings["seed"].isin(point.seeds).sum())
        runs = {
            "alpha": passes * len(point.seeds),
            "selection": chosen_on,
            "confirmation": len(self.trainings) - chosen_on,
            "grid": len(grid_of(point.defenses)) * len(point.seeds) if point.defenses else 0,
        }
        rounds = {purpose: count * point.setting["rounds"] for purpose, count in runs.items()}
        # With a rate for each defence, the runs at the chosen rates are already counted.
        reused = isinstance(self.record.study.get("training", {}).get("learning_rate"), list) and chosen_on
        spent = sum(each.rounds for each in point.rate_trials if not (reused and each.chosen))
        if point.pilot and point.pilot.rounds:
            rounds["pilot"] = point.pilot.rounds
        if point.stresses:
            rounds["breaking_point"] = sum(each.rounds for each in point.stresses)
        return rounds | ({"rates": spent} if point.rate_trials else {})

    @property
    def rounds_trained(self) -> int:
        return sum(self.rounds.values()) - self.rounds["grid"]

    @property
    def rounds_exhaustive(self) -> int:
        return sum(self.rounds.values()) - self.rounds["selection"]

    @property
    def game(self) -> Game | None:
        return self.matrix.game if self.matrix else None

    @property
    def recommended(self) -> Defense | None:
        return None if self.point.winner is None else self.impact.defenses[self.point.winner]

    @property
    def learning_rate(self) -> float:
        """That of the recommended defence."""
        return self.point.rate_of(self.point.winner or "") or self.point.setting["learning_rate"]

    @property
    def strategy(self) -> dict[str, Any] | None:
        """The content of strategy.json. With no training, it holds the α-equilibrium."""
        if self.recommended:
            defense = self.recommended.mix
            basis = "given" if self.record.command == "train" else f"validation {self.point.yardstick.title}"
            basis += " and backdoor success" if self.point.backdoor and basis != "given" else ""
        elif self.game and self.record.command == "payoff":
            defense, basis = self.game.support, "alpha"
        else:
            return None
        strategy = {
            "format": strategy_format(defense, bool(self.point.server), bool(self.point.privacy)),
            "defense": defense,
            "f": self.point.setting["f"],
            "basis": basis,
            "confirmed": self.confirmation is not None,
            "verdict": self.point.verdict,
            "warnings": warnings(self),
        }
        if self.point.rate_trials:
            strategy["learning_rate"] = self.learning_rate
        if self.point.server:
            strategy["server"] = self.point.server
        if self.point.privacy:
            strategy["privacy"] = self.point.privacy.deployed(self.learning_rate)
        return strategy | {"alpha_equilibrium": self.game.support if self.game else None}

    @property
    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"verdict": self.point.verdict, "warnings": warnings(self)}
        summary |= {"recommended": None, "worst_impact": None, "worst_success": None}
        privacy = self.point.privacy
        summary |= {"epsilon": privacy and privacy.epsilon}
        if privacy and privacy.epsilon is not None:
            summary |= {"delta": privacy.delta, "noise": privacy.noise}
        summary |= {
            "metric": self.point.yardstick.name,
            "higher_is_better": self.point.yardstick.higher_is_better,
        }
        if self.recommended:
            worst = self.reported.worst.iloc[0]
            summary |= {
                "recommended": self.recommended.rule,
                "worst_impact": float(worst["impact"]),
                "worst_impact_interval": [_finite(worst["low"]), _finite(worst["high"])],
                "worst_attack": worst["attack"],
                "knows_root": self.point.knows_root,
                "worst_impact_by_root_knowledge": self.impact_by_root_knowledge or None,
                "attacks_tried": self.recommended.attacks,
                "baseline_accuracy": _finite(self.reported.baseline_accuracy),
                "baseline_score": self.reported.baseline,
                "learning_rate": self.learning_rate,
                "confirmed": self.confirmation is not None,
                "reported_seeds": self.reported.seeds,
                "rank_correlation": {name: _finite(value) for name, value in self.correlations.items()},
            }
            summary["unattacked_loss"] = _finite(worst["unattacked_loss"])
            if self.point.stresses:
                summary["breaking_point"] = _breaking_point_summary(self.point)
            if self.point.pilot:
                summary["seeds_needed"] = self.point.pilot.needed
                summary["worst_impact_ceiling"] = _finite(self.reported.ceiling(self.recommended.rule))
        if self.reported_success:
            summary |= _success_summary(self.reported_success)
        if self.matrix and (game := self.game):
            summary["game"] = _game_summary(self.matrix, game)
            if UNIFORM in game.mixes:
                summary["game"]["uniform_white_box"] = _finite(game.white_box(UNIFORM))
                summary["game"]["uniform_black_box"] = _finite(game.values["black_box"][UNIFORM])
        if self.harm_matrix and self.harm_matrix.game:
            summary["harm_game"] = _game_summary(self.harm_matrix, self.harm_matrix.game)
        return summary | {
            "rounds_trained": self.rounds_trained,
            "rounds_exhaustive": self.rounds_exhaustive,
            "rounds": self.rounds,
            "training_runs": len(self.trainings),
            "diverged_runs": int(self.trainings["diverged_at"].count()),
            "rounds_over_f": int(self.trainings["rounds_over_f"].sum()),
            "failed_cells": len(self.failures),
        }


def _breaking_point_summary(point: Point) -> dict[str, Any]:
    survives, breaks_at = point.breaking_point
    share = None if breaks_at is None else breaks_at / point.setting["clients"]
    return {"survives": survives, "breaks_at": breaks_at, "share": share, "f": point.setting["f"]}


def _success_summary(rates: SuccessRates) -> dict[str, Any]:
    worst = rates.worst.iloc[0]
    lifespan = {"rounds": float(worst["lifespan"]), "at_least": bool(worst["outlived_run"])}
    return {
        "worst_success": float(worst["success"]),
        "worst_success_interval": [_finite(worst["low"]), _finite(worst["high"])],
        "worst_success_attack": worst["attack"],
        "unattacked_success": float(worst["unattacked"]),
        "lifespan": lifespan if rates.stops_early else None,
    }


def _game_summary(matrix: Matrix, game: Game) -> dict[str, Any]:
    return {
        "value": game.equilibrium.value,
        "gap": game.equilibrium.gap,
        "defense": game.support,
        "attack": game.attack_support,
        "static_rule": game.static_rule,
        "white_box_static": game.white_box(game.static_rule),
        "closed": matrix.closed,
        "best_responses": [
            {"attack": attack, "promised": _finite(promised), "reached": _finite(reached)}
            for attack, promised, reached in matrix.responses.itertuples(index=False)
        ],
    }


def _finite(value: Any) -> float | None:
    return float(value) if math.isfinite(value) else None


@dataclass(frozen=True, eq=False, repr=False)
class Run:
    """A study's results as tidy DataFrames. The column `point` numbers the settings of a sweep from 0."""

    record: Record
    payoff: pd.DataFrame
    attacked_payoff: pd.DataFrame
    curves: pd.DataFrame
    trainings: pd.DataFrame
    clients: pd.DataFrame
    classes: pd.DataFrame
    failures: pd.DataFrame
    harm: pd.DataFrame
    successes: pd.DataFrame = field(default_factory=lambda: table_of("successes", []))
    log: pd.DataFrame = field(default_factory=lambda: table_of("log", []))

    @cached_property
    def outcomes(self) -> list[Outcome]:
        tables = [getattr(self, name) for name in COLUMNS]
        return [
            Outcome(self.record, point, *(table.loc[table["point"] == number] for table in tables))
            for number, point in enumerate(self.record.points)
        ]

    @property
    def points(self) -> pd.DataFrame:
        """A row for each point, with its swept values."""
        return pd.DataFrame(
            [{"point": number} | point.swept for number, point in enumerate(self.record.points)]
        )

    @property
    def impact(self) -> pd.DataFrame:
        """A row for each point, defence and attack, in the units of the point's metric."""
        cells = {number: outcome.impact.cells for number, outcome in enumerate(self.outcomes)}
        return pd.concat(cells, names=["point"]).reset_index(level=0).reset_index(drop=True)

    def alpha(self, point: int = 0) -> pd.DataFrame:
        """The α matrix of a point: attacks down, rules across."""
        outcome = self.outcomes[point]
        return (outcome.matrix or Matrix(outcome.point, outcome.payoff)).table

    @property
    def summary(self) -> dict[str, Any]:
        """The content of summary.json."""
        if not self.record.points[0].swept:
            return {"format": SUMMARY_FORMAT} | self.outcomes[0].summary
        points = [{"swept": outcome.point.swept} | outcome.summary for outcome in self.outcomes]
        return {"format": SUMMARY_FORMAT, "points": points, "failed_cells": len(self.failures)}

    def __repr__(self) -> str:
        return f"Run({', '.join(f'{name}: {len(getattr(self, name))} rows' for name in COLUMNS)})"
