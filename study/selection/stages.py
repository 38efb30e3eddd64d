"""Run one point of a study: measure payoffs, solve the game, race the defences, confirm the winner."""

import itertools
import math
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import fmean

import pandas as pd

from ...analysis.results.backdoor import SuccessRates
from ...analysis.results.impact import Impact
from ...analysis.results.matrix import SUCCESS, Matrix
from ...analysis.results.record import (
    BASELINE,
    BASELINE_RULE,
    NO_ATTACK,
    TOO_FEW_SEEDS,
    Defense,
    KeptModel,
    Measure,
    Pair,
    Record,
    Search,
    grid_of,
)
from ...analysis.results.run import Outcome
from ...analysis.results.schema import with_scores
from ...analysis.results.wording import count
from ..execution.cell_results import CellResults
from ..execution.cells import Cell, Trial
from ..planning.plan import PointPlan
from ..planning.prepare import PreparedStudy
from .backdoors import by_success, success_equilibrium, success_game
from .breaking_point import next_count, stress_of, under_stress
from .decisions import with_responses_judged, with_winner
from .defenses import (
    candidate_defenses,
    impact_defense,
    next_response,
    root_twins,
    rule_defenses,
    saved_defense,
)
from .pilot import pilot_for_grid, pilot_for_winner
from .race import FINALISTS, Race
from .rates import RateSearch, at_rate
from .seeds import fresh_counts, fresh_seeds
from .verdict import open_attacks, verdict_of


@dataclass(frozen=True)
class Stage:
    title: str
    cells: list[Cell]


class DefenseSearch:
    """The caller completes each stage's cells before it asks for the next.

    Stages depend on results alone, never on what happened to be stored or on how many workers there are.
    """

    def __init__(
        self, prepared: PreparedStudy, plan: PointPlan, device: str, results: CellResults, exhaustive: bool
    ) -> None:
        self.plan, self._prepared, self._results = plan, prepared, results
        self.trials = [Trial(plan.dataset.fingerprint, plan.setting, seed, device) for seed in plan.seeds]
        fixed = plan.study.feedback.listed or prepared.command != "run"
        method: Search = "listed" if fixed else "exhaustive" if exhaustive else "race"
        self.point = replace(plan.describe([]), search=method)
        self.cells: dict[str, Cell] = {}
        # The runs that only chose a rate, or sought the breaking point, are in no table.
        self.side_cells: dict[str, Cell] = {}

    def stages(self) -> Iterator[Stage]:
        yield from self._choose_study_rate()
        yield from self.at_known_rate()
        if self.repeats_on_fresh_seeds and self._set_pilot_aside():
            yield from self.at_known_rate()
        if self.plan.study.feedback.breaking_point and not self.repeats_on_fresh_seeds:
            yield from self._find_breaking_point()
        if rate := self.point.winner and self.point.rate_of(self.point.winner):
            self.point = replace(self.point, server=at_rate(self.trials[0], rate).setting.deployed_server())
        kept = [(cell, self._results.model_file(cell)) for cell in self.cells.values() if cell.keeps_model]
        models = [KeptModel(cell.trial.seed, cell.attack, cell.rule, file) for cell, file in kept if file]
        self.point = replace(self.point, models=models)

    def only_training(self, pairs: list[Pair]) -> Iterator[Stage]:
        """These runs alone, with no game, at the learning rates that the whole study would choose."""
        yield from self._choose_study_rate()
        yield from self._enter(rule_defenses(self.plan, None))
        yield self._training("Training", pairs)

    def at_known_rate(self) -> Iterator[Stage]:
        """The stages that follow the choice of the study's learning rate."""
        if self._prepared.strategy:
            yield from self._enter([saved_defense(self.plan, self._prepared.strategy.mix)])
            yield self._training("Training", grid_of(self.point.defenses))
            self._pick_winner(None)
            yield from self._plant_undefended()
            yield from self._reverse_root_knowledge()
            return
        feedback, command = self.plan.study.feedback, self._prepared.command
        if command == "payoff" or not feedback.listed or "harm" in feedback.kinds:
            self.point = replace(self.point, planners=[f"lookahead({rule})" for rule in self.point.rules])
        attacks = list(dict.fromkeys([*self.point.attacks, *self.point.planners]))
        harms = self.payoff_cells(attacks, harm=True) if self.point.planners else []
        yield self._stage("Measuring the payoffs", [*self.payoff_cells(self.point.attacks), *harms])
        matrix = yield from self._close("alpha", "Closing the α game")
        harm = (yield from self._close("harm", "Closing the game on harm")) if self.point.planners else None
        if command == "run":
            yield from self._choose(matrix, harm)
            self._pick_winner(matrix)
            yield from self._confirm()
            yield from self._plant_undefended()
            yield from self._reverse_root_knowledge()

    @property
    def repeats_on_fresh_seeds(self) -> bool:
        """A study with no race has no winner to confirm, so its precision is that of its whole grid."""
        asked = self.plan.study.precision.within and self._prepared.command != "payoff"
        return bool(asked) and self.point.search == "listed" and self.point.pilot is None

    def _set_pilot_aside(self) -> bool:
        """Start again on fresh seeds, unless a cell of the pilot failed and is to be tried again first."""
        if any(self._results.result(cell) is None for cell in self.cells.values()):
            return False
        within = self.plan.study.precision.within
        assert within
        pilot = pilot_for_grid(self.point, self._table("training", "trainings"), within)
        self.point = replace(self.point.listed_only(), pilot=pilot, defenses=[], winner=None, root_twins={})
        self.trials, self.cells = self.fresh_trials(), {}
        seeds = [trial.seed for trial in self.trials]
        self.plan, self.point = replace(self.plan, seeds=seeds), replace(self.point, seeds=seeds)
        return True

    def _close(self, measure: Measure, title: str) -> Generator[Stage, None, Matrix]:
        """Add best responses to the game on this payoff until one gains too little."""
        kind = "payoff" if measure == "alpha" else "harm"
        matrix = Matrix(self.point, self._table(kind, kind), measure)
        while response := next_response(matrix, self.plan.study.payoff.best_responses):
            self.point = self.point.with_responses(measure, [*self.point.responses_on(measure), response])
            yield self._stage(title, self.payoff_cells([response.attack], harm=measure == "harm"))
            payoff = self._table(kind, kind)
            self.point = with_responses_judged(self.point, payoff, measure)
            matrix = Matrix(self.point, payoff, measure)
        return matrix

    def _choose(self, matrix: Matrix, harm: Matrix | None) -> Iterator[Stage]:
        yield from self._enter(candidate_defenses(self.plan, matrix, harm))
        guides = [matrix]
        if harm:
            guides = [harm, Matrix(self.point, self._table("payoff", "payoff"), harm=harm.payoff)]
        if self.point.search != "listed":
            yield self._stage("Measuring α under attack", self.payoff_cells(self.point.attacks, True))
            guides.append(Matrix(self.point.listed_only(), self._table("attacked_payoff", "attacked_payoff")))
        race = Race(guides)
        yield from self._judge(race)
        robust = [column.rule for column in self.point.columns if column.robust]
        rules = [each for each in self.point.defenses if each.kind == "rule" and each.rule in robust]
        if "impact" in self.plan.study.feedback.kinds and len(rules) > 1:
            while heat := race.equilibrium_heat(rules):
                yield from self._run_heat("Finding the impact-equilibrium", race, heat)
            if shares := race.equilibrium(rules):
                yield from self._enter([impact_defense(self.plan, matrix, shares)])
                yield from self._judge(race)
        if self.point.backdoor and "success" in self.plan.study.feedback.kinds:
            yield from self._mix_against_backdoors(race, rules, matrix)

    def _mix_against_backdoors(self, race: Race, rules: list[Defense], matrix: Matrix) -> Iterator[Stage]:
        """Solve the game on success among the best few rules that are accurate enough, and try its mix."""
        ranked = [each for tied in by_success(self._success_rates()) for each in tied if each in rules]
        if len(finalists := race.within(ranked, self._acceptable_points)[:FINALISTS]) < 2:
            return
        yield self._training("Finding the success-equilibrium", success_game(finalists))
        if shares := success_equilibrium(self._success_rates(), finalists):
            mix = replace(impact_defense(self.plan, matrix, shares), kind="success", label=SUCCESS)
            yield from self._enter([mix])
            yield from self._judge(race)

    def _success_rates(self) -> SuccessRates:
        return SuccessRates(self.point, self._table("training", "successes"))

    @property
    def _acceptable_points(self) -> float:
        return self.point.acceptable_loss / self.point.yardstick.point

    def _pick_winner(self, matrix: Matrix | None) -> None:
        rates = self._success_rates() if self.point.backdoor else None
        self.point = with_winner(self.point, self._table("training", "trainings"), matrix, rates)

    def _judge(self, race: Race) -> Iterator[Stage]:
        defenses = self.point.defenses
        if self.point.search != "race":
            yield from self._run_heat("Training", race, grid_of(defenses))
            return
        if self.point.backdoor and (yield from self._race_backdoors(race)):
            return
        while heat := race.heat(defenses):
            title = f"Racing, {count(len(race.running(defenses)), 'defence')} undecided"
            yield from self._run_heat(title, race, heat)

    def _race_backdoors(self, race: Race) -> Generator[Stage, None, bool]:
        """All meet the backdoor attacks. Then, from the least success up, find one that loses little."""
        pairs = [(a, each.rule) for each in self.point.defenses for a in (NO_ATTACK, *each.backdoor_attacks)]
        yield from self._run_heat("Planting backdoors", race, pairs)
        for tied in by_success(self._success_rates()):
            while heat := race.heat(race.within(tied, self._acceptable_points)):
                yield from self._run_heat("Racing, in the order of the backdoor's success", race, heat)
            if race.within(tied, self._acceptable_points):
                return True
        return False

    def _run_heat(self, title: str, race: Race, pairs: list[Pair]) -> Iterator[Stage]:
        yield self._training(title, [BASELINE, *pairs])
        baseline = self._merit(self.training_cells(self.trials, [BASELINE]))
        for pair in pairs:
            loss = baseline - self._merit(self.training_cells(self.trials, [pair]))
            race.record(pair, math.inf if math.isnan(loss) else loss)

    def _merit(self, runs: Iterable[Cell]) -> float:
        """The mean validation score, in points of which more are better; NaN if a run failed."""
        yardstick, results = self.plan.yardstick, map(self._results.result, runs)
        scores = (with_scores(each)["validation_score"][-1] if each else math.nan for each in results)
        return yardstick.sign * fmean(map(yardstick.shown, scores)) / yardstick.point

    def _choose_study_rate(self) -> Iterator[Stage]:
        """The rate of the baseline, at which the payoffs are measured too."""
        if not (rates := self.plan.rates):
            return
        search = RateSearch(BASELINE_RULE, [NO_ATTACK], rates, self.trials)
        if not self.tunes_each_defense:
            search = RateSearch.quick(rates, self.trials)
        yield from self._try_rates("Choosing the learning rate", [search])
        self.trials = [at_rate(trial, self.point.rate_of(BASELINE_RULE)) for trial in self.trials]
        setting = self.trials[0].setting
        self.point = replace(self.point, setting=setting.as_json(), server=setting.deployed_server())

    @property
    def tunes_each_defense(self) -> bool:
        return bool(self.plan.rates) and isinstance(self.plan.study.training.learning_rate, list)

    def rate_searches(self, defenses: list[Defense]) -> list[RateSearch]:
        """One for each of these defences that still needs a rate of its own."""
        untuned = {each.rule: each for each in defenses if self.point.rate_of(each.rule) is None}
        return [
            RateSearch.of_defense(each, self.plan.rates, self.trials, self.plan.study.feedback.listed)
            for each in untuned.values()
            if self.tunes_each_defense
        ]

    def _try_rates(self, title: str, searches: list[RateSearch]) -> Iterator[Stage]:
        # A full run at the chosen rate is the study's own, so it keeps its model as that would.
        full = self.plan.setting.rounds
        cells = [
            self._marked(cell) if cell.trial.setting.rounds == full else cell
            for each in searches
            for cell in each.cells
        ]
        self.side_cells |= {cell.key: cell for cell in cells}
        yield Stage(title, cells)
        point = self.plan.yardstick.sign * self.plan.yardstick.point
        judged = [trial for search in searches for trial in search.judge(self._merit, point)]
        self.point = replace(self.point, rate_trials=[*self.point.rate_trials, *judged])

    @property
    def _winner(self) -> Defense | None:
        return next((each for each in self.point.defenses if each.rule == self.point.winner), None)

    @property
    def _reported_trials(self) -> list[Trial]:
        return self.fresh_trials() if self.point.fresh_seeds else self.trials

    def _confirm(self) -> Iterator[Stage]:
        winner = self._winner
        if winner and (within := self.plan.study.precision.within):
            if self.point.search == "listed":
                return
            pilot = pilot_for_winner(self.point, self._table("training", "trainings"), within)
            self.point = replace(self.point, pilot=pilot)
        first, *later = fresh_counts(self.plan, self.point.pilot)
        if not (winner and first):
            return
        yield self._confirmation(winner, first)
        for wanted in later:
            if verdict_of(outcome := self._outcome())[1] not in TOO_FEW_SEEDS:
                return
            # Planners are costly and few attacks come near the limit, so only those get more seeds.
            unsettled, point = open_attacks(outcome), self.point
            met = {each: len(point.seeds_of(each, point.fresh_seeds)) for each in winner.attacks}
            stopped = {attack: seeds for attack, seeds in met.items() if attack not in unsettled}
            self.point = replace(point, stopped_after=stopped)
            yield self._confirmation(winner, wanted)

    def _confirmation(self, winner: Defense, seeds: int) -> Stage:
        self.point = replace(self.point, fresh_seeds=fresh_seeds(seeds, self.plan.seeds))
        cells = self.training_cells(self.fresh_trials(), grid_of([winner]))
        return self._stage(f"Confirming on {count(seeds, 'fresh seed')}", cells)

    def _outcome(self) -> Outcome:
        runs = self._results.tables((0, cell) for cell in self.cells.values() if cell.kind == "training")
        return Outcome(Record(self._prepared.command, {}, {}, "", []), self.point, **runs)

    def _plant_undefended(self) -> Iterator[Stage]:
        """If the backdoor got past no defence, see whether it can be planted at all."""
        winner = self._winner
        if winner and self.point.backdoor and not self.plan.study.feedback.listed:
            untuned = [each for each in winner.backdoor_attacks if each not in winner.tuned_attacks]
            if verdict_of(self._outcome())[1] == "no_backdoor":
                pairs = [(attack, BASELINE_RULE) for attack in untuned]
                yield self._training("Planting backdoors with no defence", pairs)

    def _reverse_root_knowledge(self) -> Iterator[Stage]:
        """Train a winner that uses root data under the assumption that the study did not make."""
        if self.plan.study.feedback.listed:  # A list of attacks promises exactly that grid.
            return
        winner = self._winner
        if winner and (twins := root_twins(winner, self.plan.setting.knows_root)):
            # The verdict does not rest on these runs, so no seeds are added for them.
            first = fresh_counts(self.plan, self.point.pilot)[0]
            stopped = dict.fromkeys(twins.values(), first) if first < len(self.point.fresh_seeds) else {}
            self.point = replace(
                self.point, root_twins=twins, stopped_after=self.point.stopped_after | stopped
            )
            trials = self._reported_trials
            title = f"Trying the winner with the root data {'secret' if self.point.knows_root else 'known'}"
            yield self._stage(
                title, self.training_cells(trials, [(twin, winner.rule) for twin in twins.values()])
            )

    def _find_breaking_point(self) -> Iterator[Stage]:
        """These runs are in no table, since each number of attackers is a setting of its own."""
        winner = self._winner
        trials = self._reported_trials
        reported = Impact(self.point, self._table("training", "trainings"), self.point.fresh_seeds)
        while winner and (byzantine := next_count(self.point)) is not None:
            defense = under_stress(self.point, winner, reported, byzantine)
            stressed = [replace(each, setting=replace(each.setting, byzantine=byzantine)) for each in trials]
            cells = [
                replace(each, keeps_model=False) for each in self.training_cells(stressed, grid_of([defense]))
            ]
            self.side_cells |= {cell.key: cell for cell in cells}
            yield Stage(f"Finding the breaking point, with {count(byzantine, 'attacker')}", cells)
            trainings = self._results.tables(((0, cell) for cell in cells), ["trainings"])["trainings"]
            stress = stress_of(self.point, defense, trainings, byzantine)
            self.point = replace(self.point, stresses=[*self.point.stresses, stress])

    def fresh_trials(self) -> list[Trial]:
        """Those that the winner met or, before it has met any, those that it starts with."""
        first = fresh_seeds(fresh_counts(self.plan, self.point.pilot)[0], self.plan.seeds)
        return [replace(self.trials[0], seed=seed) for seed in self.point.fresh_seeds or first]

    def payoff_cells(self, attacks: list[str], attacked: bool = False, harm: bool = False) -> list[Cell]:
        places = itertools.product(self.trials, attacks, self.point.rules)
        return [Cell(*place, self.plan.study.payoff.rounds, attacked, harm) for place in places]

    def _table(self, kind: str, name: str) -> pd.DataFrame:
        return self._results.tables(((0, cell) for cell in self.cells.values() if cell.kind == kind), [name])[
            name
        ]

    def _enter(self, defenses: list[Defense]) -> Iterator[Stage]:
        self.point = replace(self.point, defenses=[*self.point.defenses, *defenses])
        if searches := self.rate_searches(defenses):
            yield from self._try_rates("Choosing each defence's learning rate", searches)

    def _training(self, title: str, pairs: list[Pair]) -> Stage:
        return self._stage(title, self.training_cells(self.trials, pairs))

    def _stage(self, title: str, cells: list[Cell]) -> Stage:
        self.cells |= {cell.key: cell for cell in cells}
        return Stage(title, cells)

    def training_cells(self, trials: list[Trial], pairs: Iterable[Pair]) -> list[Cell]:
        """Each at its rule's own rate, if it has one."""
        return [
            self._marked(Cell(at_rate(trial, self.point.rate_of(rule)), attack, rule))
            for trial, (attack, rule) in itertools.product(trials, dict.fromkeys(pairs))
            if (attack, rule) == BASELINE or self.point.seeds_of(attack, [trial.seed])
        ]

    def _marked(self, run: Cell) -> Cell:
        """The baseline, the runs on fresh seeds and those of a saved strategy keep their models."""
        fresh = run.trial.seed not in self.plan.seeds
        kept = fresh or (run.attack, run.rule) == BASELINE or self._prepared.strategy is not None
        return replace(run, keeps_model=True) if kept and self.plan.study.training.keep_models else run
